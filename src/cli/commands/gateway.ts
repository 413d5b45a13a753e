// `torpor gateway`: runs the gateway, and manages the dead letters of its outbound deliveries.
import { once } from 'node:events';
import type { Config } from '../../gateway/config.js';
import { busCommand, type BusFlags, commandWithUrl, group } from '../command.js';
import { reloader } from '../hosting/reload.js';
import { interruption } from '../interrupt.js';
import { note, printJson, printJsonLine, printList, printResult } from '../output/print.js';
import { withClient } from '../with-client.js';

const ls = busCommand('ls')
  .alias('list')
  .description('list them, oldest first')
  .argument('[vm]', "only this VM's")
  .action(async (name, flags) => {
    const letters = await withClient(flags, (client) => client.outboundLetters.list(name));
    printList(flags, letters, {
      VM: (letter) => letter.vm,
      LETTER: (letter) => letter.letter,
      TARGET: (letter) => letter.target,
      TYPE: (letter) => letter.type,
      SENT: (letter) => letter.sentAt,
      REASON: (letter) => letter.reason,
    });
  });

const show = busCommand('show <vm> <letter>')
  .alias('get')
  .description('print one: why it failed to stderr, and its CloudEvent to stdout')
  .action(async (vm, letter, flags) => {
    const found = await withClient(flags, (client) => client.outboundLetters.read(vm, letter));
    if (!flags.json) note(`The target ${found.target} failed ${found.attempts} attempts: ${found.reason}`);
    printJson(flags.json ? found : found.event);
  });

const resend = busCommand('resend <vm> <letter>')
  .description('have a running gateway try one again; it is deleted if the target takes it')
  .action(async (vm, letter, flags) => {
    await withClient(flags, (client) => client.outboundLetters.resend(vm, letter));
    printResult(flags, { letter }, `${letter} is delivered`);
  });

const rm = busCommand('rm <vm> <letter>')
  .alias('delete')
  .description('delete one')
  .action(async (vm, letter, flags) => {
    await withClient(flags, (client) => client.outboundLetters.delete(vm, letter));
    printResult(flags, { letter }, `${letter} is deleted`);
  });

const letterGroup = group(
  'letter',
  'list, read, resend and delete the outbound deliveries that were given up on',
  [ls, show, resend, rm],
);

export const gateway = commandWithUrl('gateway')
  .description(
    'serve links, webhooks, the REST API and the console, until SIGINT or SIGTERM; SIGHUP reloads its file; it logs JSON to stderr',
  )
  .option('--config <file>', 'its tokens, links, webhooks and outbound deliveries')
  .option('--listen <address>', 'a port, or an address with a port (default: 127.0.0.1:8787)')
  .option('--check', 'only check the file and its secrets')
  .option('--json', 'print one line of JSON when it is ready')
  .enablePositionalOptions()
  .addCommand(letterGroup)
  .addHelpText('after', '\nTORPOR_GATEWAY_TOKEN is a token that may do everything. It needs that, or a file.')
  .action(async ({ config: file, listen, check, ...flags }) => {
    const { readConfig } = await import('../../gateway/config.js');
    const config = await readConfig(file);
    if (check) return printConfigSummary(config, flags);
    const { pino } = await import('pino');
    const { startGateway } = await import('../../gateway/gateway.js');
    await withClient(flags, async (client) => {
      const log = pino(process.stderr);
      const starting = startGateway(client, config, {
        listen,
        log,
        accessLog: (entry) => log.info(entry, 'access'),
      });
      const onHangUp = reloader(starting, () => readConfig(file), log);
      const stopped = once(interruption(undefined, { onHangUp }), 'abort');
      const server = await starting;
      if (flags.json) printJsonLine({ url: server.url });
      await stopped;
      await server.close();
    });
  });

/** Picks the fields by name, because the configuration also holds the secrets' values. */
function printConfigSummary(config: Config, flags: BusFlags): void {
  const tokens = config.tokens.map(({ name, scopes, vms, secrets }) => ({ name, scopes, vms, secrets }));
  const webhooks = config.webhooks.map(({ name, provider, routes }) => ({ name, provider, routes }));
  const outbound = config.outbound.map(({ name }) => name);
  const text = `It is valid. Tokens: ${tokens.length}, webhooks: ${webhooks.length}, outbound: ${outbound.length}.`;
  printResult(flags, { tokens, webhooks, outbound }, text);
}
