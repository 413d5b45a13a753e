// Installs the pinned Python packages that the linters, the generator and the tests use, into the user's cache.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { cached, digestOf } from '#dist/hosts/image/cache.js';

export const ROOT = fileURLToPath(new URL('..', import.meta.url));
export const CLIENT = join(ROOT, 'clients/python');
export const PINS = join(CLIENT, 'requirements-dev.txt');
/** Makes `import torpor` find the client's source. */
export const PYTHON_ENV = { PYTHONPATH: join(CLIENT, 'src') };

/**
 * Gives the interpreter of a virtual environment that has `requirements`, made from `TORPOR_TEST_PYTHON` or `python3`.
 * The cache moves the environment once it is filled, which breaks its scripts. So run a tool as `python -m TOOL`.
 */
export async function providePython(name = 'python', requirements = PINS) {
  const python = process.env.TORPOR_TEST_PYTHON || 'python3';
  const { stdout: identity } = await execa(python, ['-c', 'import sys; print(sys.base_prefix, sys.version)']);
  const recipe = digestOf(identity, await readFile(requirements, 'utf8'));
  const folder = await cached(`test-${name}`, recipe, async (built) => {
    console.error(`Installing ${requirements}`);
    await execa(python, ['-m', 'venv', built]);
    await execa(join(built, 'bin/python'), [
      '-m',
      'pip',
      'install',
      '--quiet',
      '--requirement',
      requirements,
    ]);
  });
  return join(folder, 'bin/python');
}

/** Runs that interpreter in the repository's root, with the client's source on its path. */
export async function runPython(args, { env = {}, ...options } = {}) {
  return execa(await providePython(), args, { cwd: ROOT, env: { ...PYTHON_ENV, ...env }, ...options });
}
