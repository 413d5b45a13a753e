// A VMM as a floor uses it: started and driven directly, with no driver, jail or network.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import type { Readable, Writable } from 'node:stream';
import { setTimeout } from 'node:timers/promises';
import pTimeout from 'p-timeout';
import { TorporError } from '../../../../schemas/errors.js';

/** It covers a boot under emulation. */
const ANSWER_TIMEOUT_MS = 600_000;

export interface FloorFiles {
  /** Where the snapshot is kept. */
  folder: string;
  kernel: string;
  initramfs: string;
  root: string;
}

export interface FloorVmm {
  /** The guest's name for the serial port. It may be a pattern for the shell. */
  readonly port: string;
  /** Returns the running machine, and the function that stops it and saves its snapshot. */
  boot(files: FloorFiles): Promise<{ machine: FloorMachine; save: () => Promise<void> }>;
  /** With `willPause`, the machine is set up for `pause`, which may make it slower. */
  restore(files: FloorFiles, willPause?: boolean): Promise<FloorMachine>;
}

/** Lines of text to and from a process. */
export class Lines {
  readonly #lines: AsyncIterator<string, undefined>;

  constructor(
    input: Readable,
    private readonly output: Writable,
  ) {
    for (const stream of [input, output]) stream.on('error', () => undefined);
    this.#lines = createInterface({ input })[Symbol.asyncIterator]();
  }

  send(line: string): void {
    this.output.write(`${line}\n`);
  }

  /** Skips all other lines. */
  until(pattern: RegExp): Promise<string> {
    const message = new TorporError(
      'timeout',
      `The benchmark's floor did not answer within ${ANSWER_TIMEOUT_MS / 1000} s.`,
    );
    return pTimeout(this.#next(pattern), { milliseconds: ANSWER_TIMEOUT_MS, message });
  }

  async #next(pattern: RegExp): Promise<string> {
    for (let last = ''; ;) {
      const { value } = await this.#lines.next();
      if (value === undefined)
        throw new TorporError('internal', `The benchmark's floor ended. Its last line: ${last}`);
      if (pattern.test(value)) return value;
      last = value;
    }
  }
}

export class FloorMachine {
  /** The guest's serial port. */
  port!: Lines;
  /** Stops a restored machine, saves as little besides its devices as its VMM can, and continues. */
  pause!: () => Promise<void>;
  readonly process: ChildProcess;
  readonly #closed: Promise<unknown>;

  constructor(
    [program = '', ...args]: string[],
    cwd: string,
    signal: AbortSignal,
    stdio: (number | 'pipe')[],
  ) {
    this.process = spawn(program, args, {
      cwd,
      signal,
      killSignal: 'SIGKILL',
      stdio,
    });
    this.#closed = new Promise((resolve) => this.process.on('error', resolve).on('exit', resolve));
    this.process.stderr?.resume();
  }

  /** Connects to a socket as soon as the process listens on it. */
  async connect(path: string): Promise<Socket> {
    while (this.process.exitCode === null && this.process.signalCode === null) {
      const socket = connect(path);
      if (await once(socket, 'connect').then(Boolean, () => false)) return socket;
      await setTimeout(1);
    }
    throw new TorporError('internal', "The benchmark's floor ended as it started.");
  }

  async kill(): Promise<void> {
    this.process.kill('SIGKILL');
    await this.#closed;
  }
}
