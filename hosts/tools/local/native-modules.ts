// The package installs without these modules if they have no binary for the machine and cannot be compiled.
import { messageOf } from '../../../schemas/errors.js';

export type NativeModule = 'koffi' | 'better-sqlite3';

const LOADERS: Record<NativeModule, () => Promise<unknown>> = {
  koffi: () => import('koffi'),
  'better-sqlite3': async () => new (await import('better-sqlite3')).default(':memory:').close(),
};
const REMEDY =
  'Install Python and a C++ compiler, and then install Torpor again, with its optional packages and their scripts.';

/** If the module cannot be used, the end of a sentence about it that says why, and then the remedy. */
export function loadingObstacle(name: NativeModule): Promise<string | undefined> {
  return LOADERS[name]().then(
    () => undefined,
    (error: unknown) => `does not load (${messageOf(error).split('\n')[0] ?? ''}). ${REMEDY}`,
  );
}
