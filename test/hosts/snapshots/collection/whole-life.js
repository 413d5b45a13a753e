import assert from 'node:assert/strict';
import { verifyStore } from '#dist/hosts/snapshots/collection/verify.js';
import { assertDownloads } from '../captures.js';
import { fleet } from './fleet.js';

/** Makes every kind of call to an empty store: it is bound, written, set aside, put back, freed and written again. */
export async function assertKeepsAndCollects(t, location) {
  const { bus, store, stored, setVm, gc } = await fleet(t, { location });
  const [late] = [await stored('late'), await stored('unused')];
  assert.equal((await gc()).setAsideObjects, 4);
  await setVm('a', late);
  await assertDownloads(late, store);
  const { putBackObjects, freedObjects } = await gc();
  assert.deepEqual([putBackObjects, freedObjects], [2, 2]);
  await setVm('b', await stored('unused'));
  assert.deepEqual((await verifyStore(bus, store)).hurt, []);
}
