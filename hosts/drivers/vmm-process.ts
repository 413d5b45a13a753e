import { closeSync, openSync } from 'node:fs';
import { readFile, stat, truncate } from 'node:fs/promises';
import { connect, type Socket } from 'node:net';
import { basename, dirname, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { hasCode, TorporError } from '../../schemas/errors.js';
import { MIB } from '../../schemas/limits.js';
import { MarkedProcess } from './marked-process.js';

const LOG_FILE = 'vmm.log';
const [LOG_BYTES, LOG_TRIM_MS] = [MIB, 10_000];
const CONNECT_TIMEOUT_MS = 30_000;
const NO_REASON = 'it gave no reason';

export function markOf(folder: string): string {
  return `torpor-${basename(folder)}`;
}

/** The program that runs one machine. */
export class VmmProcess {
  private constructor(
    readonly process: MarkedProcess,
    readonly folder: string,
  ) {}

  /** `command` must include the folder's mark. It can read `input` from a socket, as descriptor 3. */
  static async start(
    command: string[],
    folder: string,
    { input, cwd = folder }: { input?: Uint8Array; cwd?: string } = {},
  ): Promise<VmmProcess> {
    const log = openSync(join(folder, LOG_FILE), 'a', 0o600);
    try {
      const descriptors = ['ignore' as const, log, log, ...(input ? [input] : [])];
      return new VmmProcess(
        await MarkedProcess.start({ command, mark: markOf(folder), cwd, descriptors }),
        folder,
      );
    } finally {
      closeSync(log);
    }
  }

  static async find(folder: string): Promise<VmmProcess | undefined> {
    const [found] = await MarkedProcess.findAll(markOf(folder));
    return found && new VmmProcess(found, folder);
  }

  /** Connects to a socket under the folder as soon as the process listens on it. */
  async connect(path: string): Promise<Socket> {
    for (const deadline = performance.now() + CONNECT_TIMEOUT_MS; performance.now() < deadline;) {
      const socket = await tryConnect(join(this.folder, path));
      if (socket) return socket;
      if (!(await this.process.isAlive()))
        throw new TorporError('machine_failed', `The VMM ended: ${await this.lastWords()}`);
      await setTimeout(2);
    }
    throw new TorporError(
      'timeout',
      `The VMM did not open ${basename(path)} in ${CONNECT_TIMEOUT_MS / 1000} s. The host may be overloaded.`,
    );
  }

  /** Why it ended, as far as it said. */
  async lastWords(): Promise<string> {
    return (await this.printed()) || NO_REASON;
  }

  /** Call it once the process has closed its connections. A VMM exits with 0 when its guest reboots. */
  async whyEnded(): Promise<string> {
    const [exit, printed] = await Promise.all([this.process.exit(), this.printed()]);
    const killed = exit?.signal && `it was killed by ${exit.signal}`;
    const rebooted = exit?.exitCode === 0 && 'its guest crashed or shut down';
    return [killed ?? rebooted, printed].filter(Boolean).join(': ') || NO_REASON;
  }

  /** The end of its output, and of the guest's console if that is kept. */
  async printed(): Promise<string> {
    const log = await readFile(join(this.folder, LOG_FILE), 'utf8').catch(() => '');
    const isNews = (line: string): boolean => line !== '' && !/vmdescription|has no peer/.test(line);
    return log.slice(-8000).split(/\r?\n/).filter(isNews).join('\n').slice(-1200);
  }

  /** Settles when a connection to it has closed. Until then its log is kept short: a guest can make it complain. */
  async untilClosed(socket: Socket): Promise<void> {
    const log = join(this.folder, LOG_FILE);
    const trim = async (): Promise<void> => {
      if ((await stat(log)).size > LOG_BYTES) await truncate(log);
    };
    // The folder goes a moment before the connection does.
    const timer = setInterval(() => void trim().catch(() => undefined), LOG_TRIM_MS).unref();
    if (!socket.closed) await new Promise((resolve) => socket.once('close', resolve).resume());
    clearInterval(timer);
  }
}

async function tryConnect(path: string): Promise<Socket | undefined> {
  let folder: number | undefined;
  try {
    // A socket's path is limited to 107 bytes. Going through a descriptor makes it short wherever the folder is.
    const fd = (folder = openSync(dirname(path), 'r'));
    return await new Promise((resolve, reject) => {
      const socket: Socket = connect(`/proc/self/fd/${fd}/${basename(path)}`, () => {
        resolve(socket);
      }).on('error', reject);
    });
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ECONNREFUSED', 'EAGAIN')) return undefined;
    throw error;
  } finally {
    if (folder !== undefined) closeSync(folder);
  }
}
