import { once } from 'node:events';
import { Command } from 'commander';
import { type BusFlags, withUrl } from '../arguments.js';
import { interruption } from '../interrupt.js';
import { print, printJson } from '../output.js';
import { withClient } from '../session.js';
import { gatewayLetter } from './gateway-letter.js';

interface Flags extends BusFlags {
  config?: string;
  listen?: string;
  check?: boolean;
}

export const gateway = withUrl(new Command('gateway'))
  .description(
    'serve webhooks, the REST API and the console, until SIGINT or SIGTERM; it logs JSON to stderr',
  )
  .option('--config <file>', 'its tokens, webhooks and outbound deliveries')
  .option('--listen <address>', 'a port, or an address with a port (default: 127.0.0.1:8787)')
  .option('--check', 'only check the file and its secrets')
  .option('--json', 'print one line of JSON when it is ready')
  .enablePositionalOptions()
  .addCommand(gatewayLetter)
  .addHelpText('after', '\nTORPOR_GATEWAY_TOKEN is a token that may do everything. It needs that, or a file.')
  .action(async ({ config: file, listen, check, ...flags }: Flags) => {
    const config = await (await import('../../gateway/config.js')).readConfig(file);
    if (check) {
      const found = {
        tokens: config.tokens.map(({ name, scopes, vms, secrets }) => ({ name, scopes, vms, secrets })),
        webhooks: config.webhooks.map(({ name, provider, routes }) => ({ name, provider, routes })),
        outbound: config.outbound.map(({ name }) => name),
      };
      if (flags.json) printJson(found);
      else
        print(
          `It is valid. Tokens: ${found.tokens.length}, webhooks: ${found.webhooks.length}, outbound: ${found.outbound.length}.`,
        );
      return;
    }
    const [{ pino }, { startGateway }] = await Promise.all([
      import('pino'),
      import('../../gateway/gateway.js'),
    ]);
    await withClient(flags, async (client) => {
      const stopped = once(interruption(), 'abort');
      const started = await startGateway(
        client,
        { ...config, listen: listen ?? config.listen },
        pino(process.stderr),
      );
      if (flags.json) printJson({ url: started.url }, { oneLine: true });
      await stopped;
      await started.close();
    });
  });
