import { access, constants } from 'node:fs/promises';
import { delimiter, resolve } from 'node:path';
import { execa, ExecaError, type Options } from 'execa';
import { diskFull, TorporError } from '../../schemas/errors.js';

/** Debian keeps mke2fs and nats-server in sbin, which is not on an ordinary user's path. */
export const SEARCH_PATH = [process.env.PATH ?? '/usr/bin:/bin', '/usr/sbin', '/sbin'].join(delimiter);

export async function findProgram(name: string): Promise<string | undefined> {
  for (const folder of SEARCH_PATH.split(delimiter)) {
    const path = name.includes('/') ? resolve(name) : resolve(folder, name);
    if (
      await access(path, constants.X_OK).then(
        () => true,
        () => false,
      )
    )
      return path;
  }
  return undefined;
}

/** Runs a build tool and returns its output. A failure quotes the end of what it said. */
export async function run(program: string, args: string[], options: Options = {}): Promise<string> {
  try {
    const { stdout } = await execa(program, args, {
      ...options,
      env: { ...options.env, PATH: SEARCH_PATH, LC_ALL: 'C' },
    });
    return typeof stdout === 'string' ? stdout : '';
  } catch (error) {
    if (!(error instanceof ExecaError)) throw error;
    if (error.code === 'ENOENT')
      throw new TorporError('not_installed', `${program} is missing. Run "torpor doctor --fix".`);
    const said = error.message.split('\n').slice(1).slice(-12).join('\n').trim() || error.shortMessage;
    if (said.includes('No space left on device')) throw diskFull(`${program} found no space`);
    throw new TorporError('internal', `${program} failed while making the guest image:\n${said}`, {
      cause: error,
    });
  }
}
