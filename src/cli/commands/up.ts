import { once } from 'node:events';
import { Command } from 'commander';
import { messageOf } from '../../../schemas/errors.js';
import { torporHome } from '../../bus/connection/address.js';
import { markStarting } from '../../bus/connection/starting.js';
import { integer } from '../arguments.js';
import { interruption } from '../interrupt.js';
import { note, print, printJson } from '../output.js';
import { planGateway, startOwnGateway, writeAccess } from '../own-gateway.js';
import { Progress } from '../progress.js';
import {
  type HostFlags,
  plainLogger,
  requireMachine,
  STOPPING,
  untilStopped,
  withHostFlags,
} from '../serving.js';

interface Flags extends HostFlags {
  dataDir?: string;
  port?: number;
  gateway?: string;
  gatewayConfig?: string;
  json?: boolean;
}

export const up = withHostFlags(new Command('up'))
  .description(
    'run a private bus, a host and the gateway on this machine, until Ctrl-C hibernates everything',
  )
  .option(
    '--data-dir <folder>',
    'where the bus, the store and the host keep their data (default: TORPOR_HOME)',
  )
  .option(
    '--port <port>',
    "the bus's port on loopback (default: the last one, or else a free one)",
    integer(1, 65_535),
  )
  .option(
    '--gateway <address>',
    "the gateway's port or address (default: 127.0.0.1:8787, or else a free port)",
  )
  .option('--gateway-config <file>', 'its webhooks and tokens (default: gateway.yaml in the data folder)')
  .option('--json', 'print one line of JSON when it is ready')
  .action(async ({ dataDir = torporHome(), json, gateway: listen, gatewayConfig, ...flags }: Flags) => {
    // If the start fails, the others' wait ends with this process.
    const markStarted = await markStarting(torporHome());
    const { config, token } = await planGateway(dataDir, gatewayConfig);
    await requireMachine({ fix: false });
    const { startStack, writeBusFile } = await import('../../../hosts/tools/local/stack.js');
    const failed = new AbortController();
    const signal = AbortSignal.any([interruption(STOPPING), failed.signal]);
    const log = await plainLogger();
    const progress = new Progress();
    const stack = await startStack({
      ...flags,
      dataDir,
      log,
      progress: progress.step,
      signal,
    })
      .catch((error: unknown) => {
        signal.throwIfAborted();
        throw error;
      })
      .finally(() => {
        progress.done();
      });
    const gateway = await startOwnGateway(
      stack.url,
      { ...config, listen: listen ?? config.listen },
      log,
    ).catch(async (error: unknown) => {
      failed.abort();
      await stack.stopped;
      throw error;
    });
    const gatewayClosed = Promise.resolve(signal.aborted || once(signal, 'abort')).then(() =>
      gateway.close(),
    );
    const tellOthers = async (): Promise<void> => {
      for (const folder of new Set([dataDir, torporHome()])) await writeAccess(folder, gateway.url, token);
      await writeBusFile(torporHome(), stack.url);
    };
    await tellOthers().catch((error: unknown) => {
      note(
        `Other commands will not find this bus (${messageOf(error)}). Set TORPOR_HOME to a folder that you can write.`,
      );
    });
    await markStarted();

    const bus = new URL(stack.url).host;
    const { driver, accelerator, reason } = stack;
    if (json) {
      printJson(
        { host: stack.id, bus, gateway: gateway.url, dataDir, driver, accelerator, reason },
        { oneLine: true },
      );
    } else {
      print(`Torpor is up: bus ${bus}, host ${stack.id}, data in ${dataDir}`);
      print(`The gateway is at ${gateway.url}. "torpor url --console" prints a link to its console.`);
      print(`The driver is ${driver}, because ${reason}.`);
      if (accelerator !== 'kvm') print('There is no usable KVM here, so VMs are emulated and slow.');
      print(
        'Other torpor commands find it by themselves. For a NATS client, "torpor url" prints the address.',
      );
    }
    if (process.env.NATS_URL)
      note('NATS_URL is set, and other commands prefer it. Unset it to use this bus.');
    await untilStopped(stack).finally(() => {
      failed.abort();
      return gatewayClosed;
    });
    note('Stopped. Every VM is hibernated.');
  });
