// Every Node in a guest loads this first, in each of its threads. hosts/guest/init/users/environment.c puts it in
// NODE_OPTIONS. It patches `Math.random`, node:crypto, node:vm and node:net, and in npm also node:fs.
import { syncBuiltinESMExports } from 'node:module';
import { bypassCryptoCaches } from './crypto-caches.js';
import { replaceMathRandom } from './math-random.js';
import { hideRootFromNpm } from './npm-root.js';
import { trustEgressProxy } from './trust.js';

hideRootFromNpm();
// A program may have frozen the built-in objects, and must still start.
for (const patch of [bypassCryptoCaches, replaceMathRandom, trustEgressProxy]) {
  try {
    patch();
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
  }
}
syncBuiltinESMExports();
