import { StringDecoder } from 'node:string_decoder';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { ExecExit, Signal, TerminalSize } from '../../../schemas/guest/processes.js';
import type { ExecBody, ExecEnd } from '../calls/commands.js';
import { type Control, type Input, type OutputStream, runLive } from '../calls/live-exec.js';
import type { RequestOptions } from '../calls/options.js';
import { type CallWatcher, type VmContext, withContextSignal } from '../calls/vm-context.js';

const KEPT_CHARACTERS = 8 * MIB;
const QUOTED_CHARACTERS = 500;

export interface CommandResult extends ExecExit {
  stdout: string;
  stderr: string;
  /** Some output is missing here, as only the end of a long one is kept. */
  truncated: boolean;
}

/** Each is awaited, so it holds the command back. */
export interface Listeners {
  onStdout?: ((text: string) => unknown) | undefined;
  onStderr?: ((text: string) => unknown) | undefined;
  /** Both as bytes. With it, none is kept for the result. */
  onData?: ((data: Uint8Array, stream: OutputStream) => unknown) | undefined;
}

/** A command ended with a code other than 0. */
export class CommandExitError extends TorporError implements CommandResult {
  declare readonly exitCode: number;
  declare readonly signal: string | null;
  declare readonly timedOut: boolean;
  declare readonly stdout: string;
  declare readonly stderr: string;
  declare readonly truncated: boolean;

  constructor(result: CommandResult) {
    const how = result.timedOut ? 'timed out, and was killed' : `ended with code ${result.exitCode}`;
    const said = (result.stderr.trim() || result.stdout.trim()).slice(-QUOTED_CHARACTERS);
    super('command_failed', `The command ${how}.${said && ` Its last output:\n${said}`}`);
    Object.assign(this, result);
  }
}

/** A command that this client is connected to. That keeps the VM awake. */
export class Command implements Control {
  /** Of a background process's output: where a later `connect` should go on. */
  offset: number | undefined;
  readonly #control: Control;
  readonly #result: Promise<CommandResult>;
  readonly #leaving = new AbortController();

  constructor(
    context: VmContext,
    body: ExecBody,
    {
      stdin,
      onStdout,
      onStderr,
      onData,
      watcher,
    }: Listeners & { stdin?: Input | undefined; watcher?: CallWatcher | undefined },
    asked: RequestOptions,
  ) {
    const texts = { stdout: new Text(), stderr: new Text() };
    const onOutput = async (
      stream: OutputStream,
      data: Buffer,
      offset: number | undefined,
    ): Promise<void> => {
      if (this.#leaving.signal.aborted) return;
      if (offset !== undefined) this.offset = offset + data.length;
      await onData?.(data, stream);
      const text = texts[stream].add(data, onData && !watcher ? 0 : KEPT_CHARACTERS);
      if (text === '') return;
      await (stream === 'stdout' ? onStdout : onStderr)?.(text);
      await watcher?.output(text);
    };
    const finish = async ({
      exitCode,
      signal,
      timedOut,
      truncated,
      processes,
    }: ExecEnd): Promise<CommandResult> => {
      if (processes?.some(({ exit }) => exit === null))
        throw new TorporError(
          'interrupted',
          'The VM dropped this connection, as it does after 30 s of silence. The process goes on: connect again.',
        );
      const [stdout, stderr] = [texts.stdout.end(), texts.stderr.end()];
      await watcher?.end(`${stdout}${stderr}${exitCode === 0 ? '' : `\nexit code ${exitCode}`}`);
      const isCut = texts.stdout.isCut || texts.stderr.isCut;
      const kept = onData
        ? { stdout: '', stderr: '', truncated }
        : { stdout, stderr, truncated: truncated || isCut };
      const result = { exitCode, signal, timedOut, ...kept };
      if (exitCode !== 0) throw new CommandExitError(result);
      return result;
    };
    this.offset = 'action' in body ? body.from : undefined;
    const { control, ended } = runLive(
      context.bus,
      body,
      { stdin, onOutput },
      withContextSignal(context, asked, this.#leaving.signal),
    );
    this.#control = control;
    this.#result = ended.then(finish);
    this.#result.catch(() => undefined);
  }

  /** Rejects with a `CommandExitError` unless it exits with 0. */
  wait(): Promise<CommandResult> {
    return this.#result;
  }

  signal(signal: Signal): Promise<void> {
    return this.#control.signal(signal);
  }

  resize(size: TerminalSize): Promise<void> {
    return this.#control.resize(size);
  }

  kill(): Promise<void> {
    return this.signal('SIGKILL');
  }

  /** A background process goes on. Any other command is killed. */
  async disconnect(): Promise<void> {
    this.#leaving.abort(new TorporError('cancelled', 'The client disconnected from the command.'));
    await this.#result.catch(() => undefined);
  }
}

/** The end of one stream. A character that is split between two pieces comes whole. */
class Text {
  isCut = false;
  readonly #decoder = new StringDecoder();
  #kept = '';

  add(data: Buffer, mostCharacters: number): string {
    const text = this.#decoder.write(data);
    if (mostCharacters > 0) this.#kept += text;
    if (this.#kept.length > 2 * mostCharacters) {
      this.#kept = this.#kept.slice(-mostCharacters);
      this.isCut = true;
    }
    return text;
  }

  end(): string {
    return this.#kept + this.#decoder.end();
  }
}
