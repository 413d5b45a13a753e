// Every Node in a guest loads this first, in each of its threads. See supervisor/environment.ts.
import { syncBuiltinESMExports } from 'node:module';
import { bypassCryptoCaches } from './crypto-caches.js';
import { replaceMathRandom } from './math-random.js';
import { hideRootFromNpm } from './npm-root.js';

hideRootFromNpm();
// A program may have frozen the built-in objects, and must still start.
for (const change of [bypassCryptoCaches, replaceMathRandom]) {
  try {
    change();
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
  }
}
syncBuiltinESMExports();
