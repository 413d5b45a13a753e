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
  .addOption(new Option('--driver <name>', 'what runs the VMs').choices(['auto', 'qemu']).default('auto'))
  .addOption(new Option('--log-level <level>').choices(['debug', 'info', 'warn', 'error']).default('info'))
  .action(async ({ url, dataDir, store, maxMemoryMib, logLevel }: Flags) => {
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
    const options = { url: await findBusUrl(url), dataDir, store, maxMemoryMib, log, progress, signal };
    const started = await startHost(options).catch((error: unknown) => {
      signal.throwIfAborted();
      throw error;
    });
    log.info({ host: started.id, accelerator: started.accelerator }, 'The host has joined.');
    await untilStopped(started);
    log.info('The host has stopped.');
  });
