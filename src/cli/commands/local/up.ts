// `torpor up`: a whole installation on one machine.
import { aborted } from 'node:util';
import { Command } from '@commander-js/extra-typings';
import { messageOf } from '../../../../schemas/errors.js';
import type { Config } from '../../../gateway/config.js';
import type { Gateway } from '../../../gateway/gateway.js';
import { torporHome } from '../../../bus/connection/address.js';
import { markStarting } from '../../../bus/connection/starting.js';
import { withHostFlags } from '../../flags/host.js';
import { integer } from '../../flags/parsers.js';
import { plainLogger, requireHostPrograms, untilStopped } from '../../hosting/host.js';
import {
  loadLocalGatewayConfig,
  startLocalGateway,
  writeGatewayAccess,
} from '../../hosting/local-gateway.js';
import { reloader } from '../../hosting/reload.js';
import { interruption } from '../../interrupt.js';
import { note, print, printJsonLine } from '../../output/print.js';
import { Progress } from '../../output/progress.js';
import { requirePlatform, RUNS_VMS } from '../../platform.js';

const STOPPING_MESSAGE = 'Hibernating every VM. Press Ctrl-C again to leave them running for the next start.';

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
  .hook('preAction', requirePlatform(RUNS_VMS))
  .action(async ({ dataDir = torporHome(), json, gateway: listen, gatewayConfig, ...flags }) => {
    // Other commands wait while this mark is set. If the start fails, their wait ends when this process exits.
    const markStarted = await markStarting(torporHome());
    const { config, token } = await loadLocalGatewayConfig(dataDir, gatewayConfig);
    await requireHostPrograms({ fix: false });
    const { startStack, writeBusFile } = await import('../../../../hosts/tools/local/stack.js');
    // `stopping` stops the host if the gateway cannot start, and the gateway if the host stops by itself.
    const stopping = new AbortController();
    const log = await plainLogger();
    let markRunning: ((gateway: Gateway) => void) | undefined;
    const running = new Promise<Gateway>((resolve) => (markRunning = resolve));
    const readAgain = async (): Promise<Config> =>
      (await loadLocalGatewayConfig(dataDir, gatewayConfig, token)).config;
    const onHangUp = reloader(running, readAgain, log);
    const signal = AbortSignal.any([interruption(STOPPING_MESSAGE, { onHangUp }), stopping.signal]);
    const progress = new Progress();
    const stack = await startStack({ ...flags, dataDir, log, progress: progress.step, signal })
      .catch((error: unknown) => {
        signal.throwIfAborted();
        throw error;
      })
      .finally(() => progress.done());
    const gateway = await startLocalGateway(stack.url, config, { dataDir, listen, log }).catch(
      async (error: unknown) => {
        stopping.abort();
        await stack.stopped;
        throw error;
      },
    );
    markRunning?.(gateway);
    const gatewayClosed = aborted(signal, gateway).then(() => gateway.close());
    const writeAddressFiles = async (): Promise<void> => {
      for (const folder of new Set([dataDir, torporHome()]))
        await writeGatewayAccess(folder, gateway.url, token);
      await writeBusFile(torporHome(), stack.url);
    };
    await writeAddressFiles().catch((error: unknown) => {
      note(
        `Other commands will not find this bus (${messageOf(error)}). Set TORPOR_HOME to a folder that you can write.`,
      );
    });
    await markStarted();

    const bus = new URL(stack.url).host;
    const { driver, accelerator, reason } = stack;
    if (json) {
      printJsonLine({ host: stack.id, bus, gateway: gateway.url, dataDir, driver, accelerator, reason });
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
      stopping.abort();
      return gatewayClosed;
    });
    note('Stopped. Every VM is hibernated.');
  });
