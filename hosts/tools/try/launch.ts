// Starts the agent's process for `torpor try`, with a guest's libraries but unconfined, as the user, on this computer.
import { spawn } from 'node:child_process';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { delimiter, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { hasCode } from '../../../schemas/errors.js';

export interface Launch {
  command: string[];
  env: Record<string, string>;
  onOutput: (stream: 'stdout' | 'stderr', data: Buffer) => void;
}

interface Exit {
  exitCode: number;
  signal: string | null;
}

export interface Running {
  exited: Promise<Exit>;
  /** Ends it and everything that it started. */
  kill(): void;
}

const guestCodePath = (path: string): string =>
  fileURLToPath(new URL(`../../guest/${path}`, import.meta.url));
/** How long to wait for output after the process exits. Its pipes may never close, if a child of it holds them open. */
const DRAIN_MS = 100;

/** Puts the agent libraries, `torpor-each` and `torpor-http` in `folder`, and returns the environment variables that find them. */
export function provideLibraries(folder: string): Record<string, string> {
  for (const name of ['bin', 'node_modules']) mkdirSync(join(folder, name));
  symlinkSync(guestCodePath('libraries/node'), join(folder, 'node_modules/torpor'));
  for (const tool of ['each', 'http']) {
    const script = `#!/bin/sh\nexec "$TORPOR_NODE" "$TORPOR_TOOLS/${tool}.js" "$@"\n`;
    writeFileSync(join(folder, `bin/torpor-${tool}`), script, { mode: 0o755 });
  }
  const extended = (name: string, path: string): string =>
    [process.env[name], path].filter(Boolean).join(delimiter);
  return {
    TORPOR_RUN: folder,
    TORPOR_NODE: process.execPath,
    TORPOR_TOOLS: guestCodePath('sdk/node'),
    PYTHONUNBUFFERED: '1',
    PYTHONDONTWRITEBYTECODE: '1',
    PYTHONPATH: extended('PYTHONPATH', guestCodePath('libraries/python')),
    PATH: extended('PATH', join(folder, 'bin')),
    NODE_PATH: extended('NODE_PATH', join(folder, 'node_modules')),
    // An import, unlike a require, does not look in NODE_PATH.
    NODE_OPTIONS: `${process.env.NODE_OPTIONS ?? ''} --import=${new URL('register.js', import.meta.url).href}`,
  };
}

/** Starts the program in a process group of its own, which stands in for a guest's cgroup. */
export function launchLocally({ command: [program = '', ...args], env, onOutput }: Launch): Running {
  const child = spawn(program, args, {
    env: { ...process.env, ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
    detached: true,
  });
  for (const stream of ['stdout', 'stderr'] as const)
    child[stream].on('data', (data: Buffer) => onOutput(stream, data));
  const exited = new Promise<Exit>((resolve) => {
    child.once('error', (error) => {
      onOutput('stderr', Buffer.from(`torpor: cannot run ${program}: ${error.message}\n`));
      resolve({ exitCode: 127, signal: null });
    });
    child.once('exit', (code, signal) => {
      // As in a shell, death by a Unix signal is 128 plus its number, and 127 above means "cannot run".
      const exitCode = signal ? 128 + constants.signals[signal] : (code ?? 0);
      resolve(setTimeout(DRAIN_MS, { exitCode, signal }));
    });
  });
  const kill = (): void => {
    try {
      if (child.pid !== undefined) process.kill(-child.pid, 'SIGKILL');
    } catch (error) {
      if (!hasCode(error, 'ESRCH', 'EPERM')) throw error;
    }
  };
  return { exited, kill };
}
