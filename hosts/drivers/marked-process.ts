// A machine's processes outlive their worker. Each is found again by a mark on its command line, which a reused
// process id cannot have.
import { readdir, readFile } from 'node:fs/promises';
import { setTimeout } from 'node:timers/promises';
import { execa, type Options, type Result } from 'execa';
import { hasCode, TorporError } from '../../schemas/errors.js';
import { SEARCH_PATH } from '../programs/search.js';

const KILL_TIMEOUT_MS = 30_000;
const REAP_TIMEOUT_MS = 1000;

type Exit = Pick<Result, 'exitCode' | 'signal'>;

interface Launch {
  /** One of its words must be the mark. */
  command: string[];
  mark: string;
  cwd: string;
  /** The process's file descriptors, starting at 0. It reads a `Uint8Array` from a socket. */
  descriptors: (number | Uint8Array | 'ignore')[];
}

export class MarkedProcess {
  /** Only for our own child, which we must reap. */
  readonly #reaped: Promise<Exit> | undefined;
  #ended = false;

  private constructor(
    readonly pid: number,
    private readonly mark: string,
    reaped?: Promise<Exit>,
  ) {
    this.#reaped = reaped?.finally(() => (this.#ended = true));
  }

  static async start({ command, mark, cwd, descriptors }: Launch): Promise<MarkedProcess> {
    const [program = '', ...args] = command;
    const child = execa(program, args, {
      cwd,
      // execa's types know only low descriptors.
      stdio: descriptors as unknown as NonNullable<Options['stdio']>,
      // In a session of its own, so that Ctrl-C reaches the worker alone.
      detached: true,
      cleanup: false,
      reject: false,
      extendEnv: false,
      env: { PATH: SEARCH_PATH },
    });
    if (child.pid !== undefined) return new MarkedProcess(child.pid, mark, child);
    throw new TorporError(
      'machine_failed',
      `Cannot start ${program}: ${(await child).shortMessage}. Run "torpor doctor".`,
    );
  }

  /** There can be several while one is starting. */
  static async findAll(...marks: string[]): Promise<MarkedProcess[]> {
    const found: MarkedProcess[] = [];
    for (const pid of (await readdir('/proc')).filter((name) => /^\d+$/.test(name)).map(Number)) {
      const mark = (await wordsOf(pid)).find((word) => marks.includes(word));
      if (mark !== undefined) found.push(new MarkedProcess(pid, mark));
    }
    return found;
  }

  /** Under Yama, only a child's memory can be read. */
  get isChild(): boolean {
    return this.#reaped !== undefined;
  }

  async isAlive(): Promise<boolean> {
    return this.isChild ? !this.#ended : (await wordsOf(this.pid)).includes(this.mark);
  }

  /** How a process that is ending has ended. Only its parent learns that. */
  async exit(): Promise<Exit | undefined> {
    return (
      this.#reaped && Promise.race([this.#reaped, setTimeout(REAP_TIMEOUT_MS, undefined, { ref: false })])
    );
  }

  async kill(): Promise<void> {
    try {
      if (await this.isAlive()) process.kill(this.pid, 'SIGKILL');
    } catch (error) {
      if (!hasCode(error, 'ESRCH')) throw error;
    }
    await this.#reaped;
    for (const deadline = performance.now() + KILL_TIMEOUT_MS; await this.isAlive();) {
      await setTimeout(5);
      if (performance.now() > deadline)
        throw new TorporError('timeout', `The process ${this.pid} of a VM does not end.`);
    }
  }
}

async function wordsOf(pid: number): Promise<string[]> {
  return (await readFile(`/proc/${pid}/cmdline`, 'latin1').catch(() => '')).split('\0');
}
