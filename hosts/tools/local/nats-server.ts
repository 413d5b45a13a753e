import { randomBytes } from 'node:crypto';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { execa } from 'execa';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { OUT_OF_DISK, PRIVATE_SERVER } from '../../../src/bus/connection/full-disk.js';
import { freeBytesIn } from '../../snapshots/extents/files.js';
import { untilNoServerIn } from './earlier-server.js';
import { provideNatsServer } from './nats-program.js';

const START_TIMEOUT_MS = 120_000;
const STOP_TIMEOUT_MS = 10_000;
/** A server that cannot write as it starts leaves out the streams that it could not open. */
export const SERVER_ROOM_BYTES = 16 * MIB;
/**
 * By default the server offers three quarters of the disk's free space, and refuses each stream whose limit does not
 * fit in that, even one that exists and is empty. This is more than any disk has, so only what is written counts.
 */
const MAX_FILE_STORE = '1024TB';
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
  /** Whether it has logged a write that failed for lack of room. */
  hasMetFullDisk(): boolean;
  /** Kills the server if it does not end when asked. That is safe, as it syncs each write before acknowledging it. */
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
  if ((await freeBytesIn(folder)) < SERVER_ROOM_BYTES) {
    throw new TorporError(
      'disk_full',
      `The disk of ${folder} is full, and the bus needs ${SERVER_ROOM_BYTES / MIB} MiB to start. Free some space there.`,
    );
  }
  // In a file, because any user can read a command line.
  const config = [
    `server_name: ${PRIVATE_SERVER}`,
    `listen: "127.0.0.1:${port ?? -1}"`,
    `authorization { user: "torpor", password: ${JSON.stringify(password)} }`,
    `jetstream { store_dir: ".", sync_interval: always, max_file_store: ${MAX_FILE_STORE} }`,
  ];
  await writeFile(join(folder, 'nats.conf'), `${config.join('\n')}\n`, { mode: 0o600 });

  // In a session of its own, so that it outlives Ctrl-C until the VMs are asleep. It never outlives this process,
  // even if it hangs.
  const child = execa('setpriv', ['--pdeathsig', 'KILL', program, ...ARGUMENTS], {
    ...{ cwd: folder, detached: true, reject: false, buffer: false },
    ...{ stdin: 'ignore', stdout: 'ignore' },
  });
  let [lastWords, listening, hasMetFullDisk] = ['it gave no reason', '', false];
  const exited = child.then(() => lastWords);
  const stop = async (): Promise<void> => {
    child.kill('SIGINT');
    const timer = setTimeout(() => child.kill('SIGKILL'), STOP_TIMEOUT_MS);
    await exited;
    clearTimeout(timer);
  };
  const ready = new Promise<true>((resolve) => {
    createInterface({ input: child.stderr }).on('line', (line) => {
      if (!/\[(INF|WRN)\]/.test(line)) lastWords = line.replace(/^.*?\[(FTL|ERR)\] /, '');
      hasMetFullDisk ||= OUT_OF_DISK.test(line);
      listening = /Listening for client connections on (\S+)/.exec(line)?.[1] ?? listening;
      if (line.endsWith('Server is ready')) resolve(true);
    });
  });
  const timer = setTimeout(() => child.kill('SIGKILL'), START_TIMEOUT_MS);
  const outcome = await Promise.race([ready, exited]);
  clearTimeout(timer);
  if (outcome === true) {
    const url = `nats://torpor:${password}@${listening}`;
    return { url, pid: child.pid, exited, hasMetFullDisk: () => hasMetFullDisk, stop };
  }
  if (outcome.includes('address already in use')) throw new PortInUseError(port);
  throw new TorporError('bus_unavailable', `nats-server did not start: ${outcome}`);
}
