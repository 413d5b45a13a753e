// `torpor host`: the hosts of a fleet.
import { Option } from '@commander-js/extra-typings';
import { findBusUrl } from '../../../bus/connection/address.js';
import { busCommand, commandWithUrl } from '../../command.js';
import { withHostFlags } from '../../flags/host.js';
import { integer } from '../../flags/parsers.js';
import { untilStopped } from '../../hosting/host.js';
import { interruption } from '../../interrupt.js';
import { formatPairs, printList, printResult } from '../../output/print.js';
import { requirePlatform, RUNS_VMS } from '../../platform.js';
import { withClient, withRequest } from '../../with-client.js';

const run = withHostFlags(commandWithUrl('run'))
  .description(
    'run a host on an existing bus, until SIGINT or SIGTERM moves its VMs away; it logs JSON to stderr',
  )
  .requiredOption('--data-dir <folder>', "this host's own folder")
  .option('--replicas <n>', 'of the streams that it creates (default: 3 on a cluster, else 1)', integer(1, 5))
  .addOption(new Option('--log-level <level>').choices(['debug', 'info', 'warn', 'error']).default('info'))
  .hook('preAction', requirePlatform(RUNS_VMS))
  .action(async ({ url, logLevel, ...flags }) => {
    const { pino } = await import('pino');
    const { startHost } = await import('../../../../hosts/worker/startup/host.js');
    const log = pino({ level: logLevel }, process.stderr);
    const signal = interruption();
    signal.addEventListener('abort', () => log.info('Hibernating every VM.'));
    const progress = (text: string): void => log.info(text);
    const options = { ...flags, url: await findBusUrl(url, signal), log, progress, signal };
    const host = await startHost(options).catch((error: unknown) => {
      signal.throwIfAborted();
      throw error;
    });
    const { id, driver, accelerator, reason, port } = host;
    log.info({ host: id, driver, accelerator, reason, port }, 'The host has joined.');
    await untilStopped(host);
    log.info('The host has stopped.');
  });

const ls = busCommand('ls')
  .alias('list')
  .description('list the hosts, as of their latest renewals')
  .action(async (flags) => {
    const hosts = await withClient(flags, (client) => client.listHosts());
    printList(flags, hosts, {
      ID: (host) => host.id,
      HOSTNAME: (host) => host.hostname,
      STATE: (host) => host.state,
      DRIVER: (host) => host.driver,
      VMS: (host) => host.vms,
      'FREE MIB': (host) => `${host.freeMib}/${host.memoryMib}`,
      RENEWED: (host) => host.updatedAt,
      LABELS: (host) => formatPairs(host.labels),
    });
  });

const drain = busCommand('drain <id>')
  .description('move the VMs off a host, which then takes none until it is resumed or restarted')
  .option(
    '--grace <duration>',
    'how long work in progress may go on before it is moved as it is (default: 5m)',
  )
  .option('--wait <duration>', 'how long to wait until it is drained (default: 15m)')
  .action(async (id, flags) => {
    const host = await withRequest(flags, `Draining ${id}`, (client) =>
      client.drainHost(id, { grace: flags.grace, wait: flags.wait }),
    );
    printResult(flags, host, `${id} is ${host.state}`);
  });

const resume = busCommand('resume <id>')
  .description('have a drained host serve again')
  .action(async (id, flags) => {
    const host = await withRequest(flags, `Resuming ${id}`, (client) => client.resumeHost(id));
    printResult(flags, host, `${id} is ${host.state}`);
  });

export const hostCommands = [run, ls, drain, resume];
