import { execa, ExecaError, type Options } from 'execa';
import { diskFull, TorporError } from '../../schemas/errors.js';
import { SEARCH_PATH } from '../programs/search.js';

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
    throw new TorporError('internal', `${program} failed:\n${said}`, {
      cause: error,
    });
  }
}
