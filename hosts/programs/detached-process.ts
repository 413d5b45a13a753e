// A child process that outlives the worker. A later worker finds it again by its mark, which is a unique word on its
// command line. A process id would not do, because the kernel reuses those.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdir, readFile } from 'node:fs/promises';
import type { Duplex } from 'node:stream';
import pTimeout from 'p-timeout';
import { hasCode, messageOf, TorporError } from '../../schemas/errors.js';
import { pollUntil } from './poll.js';
import { SEARCH_PATH } from './search.js';

const KILL_TIMEOUT_MS = 30_000;
const REAP_TIMEOUT_MS = 1000;

interface Exit {
  exitCode: number | undefined;
  signal: string | undefined;
}

interface StartOptions {
  /** The program and its arguments, one of which must be `mark`. */
  command: string[];
  mark: string;
  cwd: string;
  /** The process's file descriptors, starting at 0. One of them may be a `pipe`, which is a socket to this process. */
  descriptors: (number | 'pipe' | 'ignore')[];
}

export class DetachedProcess {
  /** Set only for a child of this process. It settles when the child has been reaped. */
  readonly #exited: Promise<Exit> | undefined;
  #ended = false;

  private constructor(
    readonly pid: number,
    private readonly mark: string,
    exited?: Promise<Exit>,
    /** This process's end of the child's `pipe`. */
    readonly socket?: Duplex,
  ) {
    this.#exited = exited?.finally(() => (this.#ended = true));
  }

  static async start({ command, mark, cwd, descriptors }: StartOptions): Promise<DetachedProcess> {
    const [program = '', ...args] = command;
    // The child gets a session of its own, so that Ctrl-C reaches only the worker.
    const child = spawn(program, args, {
      cwd,
      stdio: descriptors,
      detached: true,
      env: { PATH: SEARCH_PATH },
    });
    if (child.pid === undefined) {
      const [error] = (await once(child, 'error')) as unknown[];
      throw new TorporError(
        'machine_failed',
        `Cannot start ${program}: ${messageOf(error)}. Run "torpor doctor".`,
      );
    }
    const exited = new Promise<Exit>((resolve) => {
      child.once('exit', (code, signal) =>
        resolve({ exitCode: code ?? undefined, signal: signal ?? undefined }),
      );
    });
    const socket = child.stdio[descriptors.indexOf('pipe')] as Duplex | undefined;
    socket?.on('error', () => socket.destroy());
    return new DetachedProcess(child.pid, mark, exited, socket);
  }

  /** Searches all of the host's processes for these marks. While a program starts, its forks have its mark too. */
  static async findAll(...marks: string[]): Promise<DetachedProcess[]> {
    const found: DetachedProcess[] = [];
    for (const pid of (await readdir('/proc')).filter((name) => /^\d+$/.test(name)).map(Number)) {
      const mark = (await commandLineOf(pid)).find((word) => marks.includes(word));
      if (mark !== undefined) found.push(new DetachedProcess(pid, mark));
    }
    return found;
  }

  static async killAll(...marks: string[]): Promise<void> {
    for (const found of await DetachedProcess.findAll(...marks)) await found.kill();
  }

  /** Whether the current process is the parent. Linux's Yama module lets a process read only its children's memory. */
  get isChild(): boolean {
    return this.#exited !== undefined;
  }

  async isAlive(): Promise<boolean> {
    return this.isChild ? !this.#ended : (await commandLineOf(this.pid)).includes(this.mark);
  }

  /** Waits briefly for the exit status of a process that is ending. Only its parent can learn the status. */
  async exit(): Promise<Exit | undefined> {
    return this.#exited && pTimeout(this.#exited, { milliseconds: REAP_TIMEOUT_MS, message: false });
  }

  async kill(): Promise<void> {
    try {
      if (await this.isAlive()) process.kill(this.pid, 'SIGKILL');
    } catch (error) {
      if (!hasCode(error, 'ESRCH')) throw error;
    }
    await this.#exited;
    const isGone = async (): Promise<boolean> => !(await this.isAlive());
    if (!(await pollUntil(isGone, { intervalMs: 5, timeoutMs: KILL_TIMEOUT_MS })))
      throw new TorporError('timeout', `The process ${this.pid} of a VM does not end.`);
  }
}

async function commandLineOf(pid: number): Promise<string[]> {
  return (await readFile(`/proc/${pid}/cmdline`, 'latin1').catch(() => '')).split('\0');
}
