// The model of a list of extents is an array with one flag for each byte.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import { batches, byWindow, subtract, totalBytes, union } from '#dist/hosts/snapshots/extents/extents.js';
import { property } from '../../../support/property.js';

const BYTES = 40;
const flags = fc.array(fc.boolean(), { minLength: BYTES, maxLength: BYTES });
/** Where the model lies in its file, which may be across the limit of 31 or 32 bits. */
const origin = fc.constantFrom(0, 2 ** 31 - 20, 2 ** 32 - 20, 2 ** 45);
const places = fc.array(fc.nat(BYTES));

/** Extents that touch are joined, except at `cuts`. */
function extentsOf(set, from, cuts = []) {
  const text = set.map((isSet, at) => (isSet ? (cuts.includes(at) ? 'X' : 'x') : ' ')).join('');
  return [...text.matchAll(/[xX]x*/g)].map((run) => Object.freeze([from + run.index, run[0].length]));
}
const offsetsOf = (extents) =>
  extents.flatMap(([start, length]) => Array.from({ length }, (_, at) => start + at));

property(
  'a union has the bytes of any of its lists',
  [fc.array(fc.tuple(flags, places), { maxLength: 3 }), origin],
  (lists, from) => {
    const expected = Array.from({ length: BYTES }, (_, at) => lists.some(([set]) => set[at]));
    const joined = union(...lists.map(([set, cuts]) => extentsOf(set, from, cuts)));
    assert.deepEqual(joined, extentsOf(expected, from));
    assert.equal(totalBytes(joined), expected.filter(Boolean).length);
  },
);

property(
  'a difference has the bytes of the first list that the second lacks',
  [flags, flags, places, places, origin],
  (kept, removed, cuts, otherCuts, from) => {
    const expected = kept.map((isSet, at) => isSet && !removed[at]);
    assert.deepEqual(
      subtract(extentsOf(kept, from, cuts), extentsOf(removed, from, otherCuts)),
      extentsOf(expected, from),
    );
  },
);

property(
  'each window has the bytes that lie in it',
  [flags, places, origin, fc.integer({ min: 1, max: 50 })],
  (set, cuts, from, size) => {
    const extents = extentsOf(set, from, cuts);
    const offsets = offsetsOf(extents);
    const windowOf = (offset) => offset - (offset % size);
    const expected = [...new Set(offsets.map(windowOf))].map((it) =>
      offsets.filter((at) => windowOf(at) === it),
    );
    assert.deepEqual(byWindow(extents, size).map(offsetsOf), expected);
  },
);

property(
  'batches keep every item in order, and each ends as soon as it is full',
  [fc.array(fc.nat(9)), fc.integer({ min: 1, max: 20 })],
  (sizes, most) => {
    const made = [...batches(sizes, (size) => size, most)];
    const sum = (items) => items.reduce((total, size) => total + size, 0);
    assert.deepEqual(made.flat(), sizes);
    assert.ok(made.every((batch) => batch.length > 0 && sum(batch.slice(0, -1)) < most));
    assert.ok(made.slice(0, -1).every((batch) => sum(batch) >= most));
  },
);
