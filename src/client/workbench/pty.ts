import { PassThrough } from 'node:stream';
import { SHELL } from '../../../schemas/guest/tools.js';
import type { CommandResult } from './command.js';
import type { CommandLine, Commands, RunOptions } from './commands.js';

export interface PtyOptions extends Omit<RunOptions, 'stdin' | 'terminal' | 'onStdout' | 'onStderr'> {
  cols: number;
  rows: number;
  onData: (data: Uint8Array) => unknown;
  /** The default is the guest's shell. */
  command?: CommandLine | undefined;
}

export interface Terminal {
  sendInput(data: Uint8Array | string): void;
  resize(size: { cols: number; rows: number }): Promise<void>;
  kill(): Promise<void>;
  wait(): Promise<CommandResult>;
}

export function createPty(
  commands: Commands,
  { cols, rows, command = [SHELL], ...options }: PtyOptions,
): Terminal {
  const stdin = new PassThrough();
  const lasting = options.timeoutMs === undefined && { timeout: options.timeout ?? 'never' };
  const started = commands.start(command, {
    ...options,
    ...lasting,
    stdin,
    terminal: { columns: cols, rows },
  });
  return {
    sendInput: (data) => void stdin.write(data),
    resize: (size) => started.resize({ columns: size.cols, rows: size.rows }),
    kill: () => started.kill(),
    wait: () => started.wait(),
  };
}
