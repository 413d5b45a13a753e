// Checks that the optional native modules load. npm skips one that has no binary for the machine and does not compile.
import { messageOf } from '../../../schemas/errors.js';

export type NativeModule = 'koffi' | 'better-sqlite3';

const LOADERS: Record<NativeModule, () => Promise<unknown>> = {
  koffi: () => import('koffi'),
  'better-sqlite3': async () => new (await import('better-sqlite3')).default(':memory:').close(),
};
const REMEDY =
  'Install Python and a C++ compiler, and then install Torpor again, with its optional packages and their scripts.';

/** Returns undefined if the module loads. Otherwise returns "does not load (…)" and a remedy, to follow its name. */
export function loadingObstacle(name: NativeModule): Promise<string | undefined> {
  return LOADERS[name]().then(
    () => undefined,
    (error: unknown) => `does not load (${messageOf(error).split('\n')[0] ?? ''}). ${REMEDY}`,
  );
}
