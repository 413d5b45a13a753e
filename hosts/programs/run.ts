import { execa, ExecaError, type Options } from 'execa';
import { diskFull, TorporError } from '../../schemas/errors.js';
import { SEARCH_PATH } from './search.js';

/** Runs a build tool and returns its stdout. If the tool fails, the error quotes the end of its output. */
export async function run(program: string, args: string[], options: Options = {}): Promise<string> {
  try {
    const env = { ...options.env, PATH: SEARCH_PATH, LC_ALL: 'C' };
    const { stdout } = await execa(program, args, { ...options, env });
    return typeof stdout === 'string' ? stdout : '';
  } catch (error) {
    if (!(error instanceof ExecaError)) throw error;
    if (error.code === 'ENOENT')
      throw new TorporError('not_installed', `${program} is missing. Run "torpor doctor --fix".`);
    const output = error.message.split('\n').slice(1).slice(-12).join('\n').trim() || error.shortMessage;
    if (output.includes('No space left on device')) throw diskFull(`${program} found no space`);
    throw new TorporError('internal', `${program} failed:\n${output}`, { cause: error });
  }
}

/** Runs a command that may fail. Returns the first line of its error output, or undefined if it succeeded. */
export async function failureOf(command: string[], options: Options = {}): Promise<string | undefined> {
  const [program = '', ...args] = command;
  const result = await execa(program, args, { ...options, env: { PATH: SEARCH_PATH }, reject: false });
  return result.failed ? String(result.stderr || result.shortMessage).split('\n')[0] : undefined;
}
