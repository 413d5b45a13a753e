import { Command, Option } from 'commander';
import { findBusUrl } from '../../../bus/connection/address.js';
import { integer, withUrl } from '../../arguments.js';
import { interruption } from '../../interrupt.js';
import { type HostFlags, untilStopped, withHostFlags } from '../../serving.js';

interface Flags extends HostFlags {
  url?: string;
  dataDir: string;
  logLevel: string;
}

export const run = withHostFlags(withUrl(new Command('run')))
  .description(
    'run a host on an existing bus, until SIGINT or SIGTERM moves its VMs away; it logs JSON to stderr',
  )
  .requiredOption('--data-dir <folder>', "this host's own folder")
  .option('--replicas <n>', 'of the streams that it creates (default: 3 on a cluster, else 1)', integer(1, 5))
  .addOption(new Option('--log-level <level>').choices(['debug', 'info', 'warn', 'error']).default('info'))
  .action(async ({ url, logLevel, ...flags }: Flags) => {
    const [{ pino }, { startHost }] = await Promise.all([
      import('pino'),
      import('../../../../hosts/worker/startup/host.js'),
    ]);
    const log = pino({ level: logLevel }, process.stderr);
    const signal = interruption();
    signal.addEventListener('abort', () => {
      log.info('Hibernating every VM.');
    });
    const progress = (text: string): void => {
      log.info(text);
    };
    const options = { ...flags, url: await findBusUrl(url, signal), log, progress, signal };
    const started = await startHost(options).catch((error: unknown) => {
      signal.throwIfAborted();
      throw error;
    });
    const { id, driver, accelerator, reason, port } = started;
    log.info({ host: id, driver, accelerator, reason, port }, 'The host has joined.');
    await untilStopped(started);
    log.info('The host has stopped.');
  });
