import { Command, Option } from 'commander';
import { findBusUrl } from '../../bus/address.js';
import { withUrl } from '../arguments.js';
import { interruption } from '../interrupt.js';
import { type HostFlags, untilStopped, withHostFlags } from '../serving.js';

interface Flags extends HostFlags {
  url?: string;
  dataDir: string;
  logLevel: string;
}

export const host = withHostFlags(withUrl(new Command('host')))
  .description(
    'run a host on an existing bus, until SIGINT or SIGTERM hibernates its VMs; it logs JSON to stderr',
  )
  .requiredOption('--data-dir <folder>', "this host's own folder")
  .addOption(new Option('--log-level <level>').choices(['debug', 'info', 'warn', 'error']).default('info'))
  .action(async ({ url, logLevel, ...flags }: Flags) => {
    const [{ pino }, { startHost }] = await Promise.all([
      import('pino'),
      import('../../../hosts/worker/host.js'),
    ]);
    const log = pino({ level: logLevel }, process.stderr);
    const signal = interruption();
    signal.addEventListener('abort', () => {
      log.info('Hibernating every VM.');
    });
    const progress = (text: string): void => {
      log.info(text);
    };
    const options = { ...flags, url: await findBusUrl(url), log, progress, signal };
    const started = await startHost(options).catch((error: unknown) => {
      signal.throwIfAborted();
      throw error;
    });
    const { id, driver, accelerator, reason } = started;
    log.info({ host: id, driver, accelerator, reason }, 'The host has joined.');
    await untilStopped(started);
    log.info('The host has stopped.');
  });
