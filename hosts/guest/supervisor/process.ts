import { type ChildProcess, spawn } from 'node:child_process';
import { closeSync } from 'node:fs';
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { setImmediate } from 'node:timers/promises';
import { hasCode, messageOf } from '../../../schemas/errors.js';
import type { Signal, TerminalSize } from '../../../schemas/guest/processes.js';
import { Cgroup } from './cgroups.js';
import { withProvided } from './environment.js';
import { makePipe } from './init-service.js';
import { untilBlocked } from './until-blocked.js';

const BASE_ENV = {
  PATH: '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin',
  LANG: 'C.UTF-8',
  // Its output is a pipe, and would reach the log late or never.
  PYTHONUNBUFFERED: '1',
};
const ROOT_ENV = { HOME: '/root', USER: 'root' };
const CANNOT_RUN = 126;
/** A pipe holds at most 1 MiB, and one turn of the event loop reads at least 64 KiB of it. */
const MOST_DRAIN_TURNS = 16;

export type Stream = 'stdout' | 'stderr';

export interface Exit {
  exitCode: number;
  signal: string | null;
}

export interface Launch {
  command: string[];
  cwd?: string | undefined;
  env: Record<string, string>;
  isTool?: boolean | undefined;
  user?: string | undefined;
  terminal?: TerminalSize | undefined;
  onOutput: (stream: Stream, data: Buffer) => void;
}

/** A program of the user's, running in the user's root and in a cgroup of its own. */
export class UserProcess {
  readonly stdin: Socket;
  /** Settles once it has ended and all that it wrote has been passed on. */
  readonly exited: Promise<Exit>;
  readonly #outputs: Socket[];
  readonly #cgroup: Cgroup;
  /** To the relay of its terminal. See init/terminal.c. */
  readonly #orders: Socket | undefined;
  #child: ChildProcess | undefined;
  #reads = 0;
  #ended = false;

  constructor({ command, cwd = '', env, isTool = false, user, terminal, onOutput }: Launch) {
    this.#cgroup = new Cgroup(isTool);
    const pipes = [makePipe('reads'), makePipe('writes'), makePipe('writes')] as const;
    const orders = terminal ? [makePipe('reads')] : [];
    this.#orders = orders[0]?.ours;
    this.stdin = pipes[0].ours;
    this.#outputs = [pipes[1].ours, pipes[2].ours];
    // Reading goes on after the exit, so that a background process is not killed by its next write.
    for (const [index, output] of this.#outputs.entries()) {
      output.on('data', (data: Buffer) => {
        this.#reads++;
        onOutput(index === 0 ? 'stdout' : 'stderr', data);
      });
    }
    this.exited = new Promise<Exit>((resolve, reject) => {
      this.#child = spawn(
        '/torpor/init',
        ['enter', this.#cgroup.procsFile, cwd, user ?? '', terminal ? sizeOf(terminal) : '', ...command],
        {
          env: withProvided({
            ...BASE_ENV,
            ...(user === undefined && ROOT_ENV),
            ...(terminal && { TERM: 'xterm-256color' }),
            ...env,
          }),
          stdio: [...pipes, ...orders].map((pipe) => pipe.theirs),
        },
      );
      this.#child.once('error', reject).once('exit', (code, signal) => {
        resolve({ exitCode: signal ? 128 + constants.signals[signal] : (code ?? CANNOT_RUN), signal });
      });
    })
      .catch((error: unknown) => {
        onOutput('stderr', Buffer.from(`torpor: cannot run the command: ${messageOf(error)}\n`));
        return { exitCode: CANNOT_RUN, signal: null };
      })
      .finally(() => this.#drain());
    for (const pipe of [...pipes, ...orders]) closeSync(pipe.theirs);
  }

  get pid(): number {
    return this.#child?.pid ?? 0;
  }

  /** Goes to its process group, or on a terminal to the one in the foreground. */
  signal(signal: Signal): void {
    if (this.#ended || this.pid === 0) return;
    if (signal === 'SIGKILL') this.kill();
    else if (this.#orders) this.#orders.write(`${constants.signals[signal]}\n`);
    else {
      try {
        process.kill(-this.pid, signal);
      } catch (error) {
        if (!hasCode(error, 'ESRCH')) throw error;
        // It has not made its group yet.
        this.#child?.kill(signal);
      }
    }
  }

  resize(size: TerminalSize): void {
    this.#orders?.write(`${sizeOf(size)}\n`);
  }

  /** Makes it wait at its next writes, until the reader has caught up. */
  holdOutput(hold: boolean): void {
    for (const output of this.#outputs) {
      if (hold && !this.#ended) output.pause();
      else output.resume();
    }
  }

  /** Settles when it, and everything that it started, has run out of work to do. It gives up after a second or so. */
  untilBlocked(): Promise<void> {
    return untilBlocked(this.#cgroup.procsFile);
  }

  /** Ends it and everything that it started. */
  kill(): void {
    // It may not have joined its cgroup yet.
    this.#child?.kill('SIGKILL');
    this.#cgroup.kill();
  }

  /** Waiting for the pipes to close would wait for its background processes too. */
  async #drain(): Promise<void> {
    this.#ended = true;
    this.holdOutput(false);
    for (let turn = 0, seen = -1; seen !== this.#reads && turn < MOST_DRAIN_TURNS; turn++) {
      seen = this.#reads;
      // Two of these have a poll for input between them, whichever phase the first began in.
      await setImmediate();
      await setImmediate();
    }
    this.stdin.destroy();
    this.#orders?.destroy();
    this.#cgroup.release();
  }
}

function sizeOf({ columns, rows }: TerminalSize): string {
  return `${columns} ${rows}`;
}
