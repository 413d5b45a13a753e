import { randomBytes } from 'node:crypto';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { execa } from 'execa';
import { TorporError } from '../../schemas/errors.js';
import { untilNoServerIn } from './earlier-server.js';
import { provideNatsServer } from './nats-program.js';

const START_TIMEOUT_MS = 120_000;
const ARGUMENTS = ['--config', 'nats.conf'];

interface NatsServerOptions {
  folder: string;
  /** Undefined takes a free one. */
  port: number | undefined;
  password?: string | undefined;
}

export interface NatsServer {
  /** With its credentials. */
  url: string;
  pid: number | undefined;
  /** Settles with its last words, whatever ended it. */
  exited: Promise<string>;
  stop(): Promise<void>;
}

export class PortInUseError extends TorporError {
  constructor(port: number | undefined) {
    super('conflict', `Port ${String(port)} is in use. Stop what has it, or choose another with --port.`);
  }
}

/** A private bus: on loopback, behind a password, with its data in `folder`. */
export async function startNatsServer({
  folder,
  port,
  password = randomBytes(24).toString('hex'),
}: NatsServerOptions): Promise<NatsServer> {
  const program = await provideNatsServer();
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await untilNoServerIn(folder, ARGUMENTS);
  // In a file, because any user can read a command line.
  const config = [
    `listen: "127.0.0.1:${port ?? -1}"`,
    `authorization { user: "torpor", password: ${JSON.stringify(password)} }`,
    'jetstream { store_dir: ".", sync_interval: always }',
  ];
  await writeFile(join(folder, 'nats.conf'), `${config.join('\n')}\n`, { mode: 0o600 });

  // In a session of its own, so that it outlives Ctrl-C until the VMs are asleep. It never outlives this process.
  const child = execa('setpriv', ['--pdeathsig', 'TERM', program, ...ARGUMENTS], {
    ...{ cwd: folder, detached: true, reject: false, buffer: false },
    ...{ stdin: 'ignore', stdout: 'ignore' },
  });
  let [lastWords, listening] = ['it gave no reason', ''];
  const exited = child.then(() => lastWords);
  const stop = async (): Promise<void> => {
    child.kill('SIGINT');
    await exited;
  };
  const ready = new Promise<true>((resolve) => {
    createInterface({ input: child.stderr }).on('line', (line) => {
      if (!/\[(INF|WRN)\]/.test(line)) lastWords = line.replace(/^.*?\[(FTL|ERR)\] /, '');
      listening = /Listening for client connections on (\S+)/.exec(line)?.[1] ?? listening;
      if (line.endsWith('Server is ready')) resolve(true);
    });
  });
  const timer = setTimeout(() => child.kill('SIGKILL'), START_TIMEOUT_MS);
  const outcome = await Promise.race([ready, exited]);
  clearTimeout(timer);
  if (outcome === true)
    return { url: `nats://torpor:${password}@${listening}`, pid: child.pid, exited, stop };
  if (outcome.includes('address already in use')) throw new PortInUseError(port);
  throw new TorporError('bus_unavailable', `nats-server did not start: ${outcome}`);
}
