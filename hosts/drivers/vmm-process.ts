// A VMM process outlives its worker. It is found again by a mark on its command line, which a reused
// process id cannot have.
import { closeSync, openSync } from 'node:fs';
import { readdir, readFile } from 'node:fs/promises';
import { connect, type Socket } from 'node:net';
import { basename, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { execa, type Options } from 'execa';
import { hasCode, TorporError } from '../../schemas/errors.js';

const LOG_FILE = 'vmm.log';
const CONNECT_TIMEOUT_MS = 30_000;
const KILL_TIMEOUT_MS = 30_000;

export function markOf(folder: string): string {
  return `torpor-${basename(folder)}`;
}

export class VmmProcess {
  readonly pid: number;
  readonly folder: string;
  /** Only for our own child, which we must reap. */
  readonly #reaped: Promise<unknown> | undefined;
  #ended = false;

  private constructor(pid: number, folder: string, reaped?: Promise<unknown>) {
    this.pid = pid;
    this.folder = folder;
    this.#reaped = reaped?.then(() => (this.#ended = true));
  }

  /** `args` must include the folder's mark. `input` is opened as descriptor 3. */
  static async start(program: string, args: string[], folder: string, input?: string): Promise<VmmProcess> {
    const fds = [openSync(join(folder, LOG_FILE), 'w', 0o600)];
    try {
      if (input !== undefined) fds.push(openSync(input, 'r'));
      // In a session of its own, so that Ctrl-C reaches the worker alone. execa's types know only low descriptors.
      const stdio = ['ignore', 'ignore', ...fds] as unknown as NonNullable<Options['stdio']>;
      const child = execa(program, args, {
        cwd: folder,
        stdio,
        detached: true,
        cleanup: false,
        reject: false,
        extendEnv: false,
        env: { PATH: process.env.PATH },
      });
      if (child.pid === undefined) {
        throw new TorporError(
          'machine_failed',
          `Cannot start ${program}: ${(await child).shortMessage}. Run "torpor doctor".`,
        );
      }
      return new VmmProcess(child.pid, folder, child);
    } finally {
      for (const fd of fds) closeSync(fd);
    }
  }

  static async find(folder: string): Promise<VmmProcess | undefined> {
    for (const entry of await readdir('/proc')) {
      if (/^\d+$/.test(entry) && (await hasMark(Number(entry), folder)))
        return new VmmProcess(Number(entry), folder);
    }
    return undefined;
  }

  /** Under Yama, only a child's memory can be read. */
  get isChild(): boolean {
    return this.#reaped !== undefined;
  }

  /** Connects to a socket in the folder as soon as the process listens on it. */
  async connect(name: string): Promise<Socket> {
    // A socket's path is limited to 107 bytes. Going through a descriptor makes it short wherever the folder is.
    const fd = openSync(this.folder, 'r');
    try {
      for (const deadline = performance.now() + CONNECT_TIMEOUT_MS; performance.now() < deadline;) {
        const socket = await tryConnect(`/proc/self/fd/${fd}/${name}`);
        if (socket) return socket;
        if (!(await this.#alive()))
          throw new TorporError('machine_failed', `The VMM ended: ${await this.lastWords()}`);
        await setTimeout(2);
      }
      throw new TorporError(
        'timeout',
        `The VMM did not open ${name} in ${CONNECT_TIMEOUT_MS / 1000} s. The host may be overloaded.`,
      );
    } finally {
      closeSync(fd);
    }
  }

  /** The end of its error output and of the guest's console, if one was kept. */
  async lastWords(): Promise<string> {
    const logs = [LOG_FILE, 'console.log'].map((name) =>
      readFile(join(this.folder, name), 'utf8').catch(() => ''),
    );
    const lines = (await Promise.all(logs)).join('\n').split(/\r?\n/);
    return (
      lines
        .filter((line) => line !== '' && !line.includes('vmdescription'))
        .join('\n')
        .slice(-1200) || 'it gave no reason'
    );
  }

  async kill(): Promise<void> {
    try {
      if (await this.#alive()) process.kill(this.pid, 'SIGKILL');
    } catch (error) {
      if (!hasCode(error, 'ESRCH')) throw error;
    }
    await this.#reaped;
    for (const deadline = performance.now() + KILL_TIMEOUT_MS; await this.#alive();) {
      await setTimeout(5);
      if (performance.now() > deadline)
        throw new TorporError('timeout', `The VMM process ${this.pid} does not end.`);
    }
  }

  async #alive(): Promise<boolean> {
    return this.isChild ? !this.#ended : hasMark(this.pid, this.folder);
  }
}

async function hasMark(pid: number, folder: string): Promise<boolean> {
  const commandLine = await readFile(`/proc/${pid}/cmdline`, 'latin1').catch(() => '');
  return commandLine.split('\0').includes(markOf(folder));
}

function tryConnect(path: string): Promise<Socket | undefined> {
  return new Promise((resolve, reject) => {
    const socket = connect(path, () => {
      resolve(socket);
    });
    socket.on('error', (error) => {
      if (hasCode(error, 'ENOENT', 'ECONNREFUSED', 'EAGAIN')) resolve(undefined);
      else reject(error);
    });
  });
}
