// spares.long.js has head starts on real VMMs.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { HeadStarts } from '#dist/hosts/worker/vm/machine/head-starts.js';
import { VM_MIB } from '../../../../support/model-fleet.js';

const RECORD = {
  name: 'a',
  vm: {
    state: 'hibernated',
    options: { memoryMib: 256 },
    local: { digest: 'snapshot' },
    template: { digest: 'template' },
  },
};

function begin(t, isAtHand, freeMib = VM_MIB) {
  const kill = t.mock.fn(() => setImmediate());
  const fetch = t.mock.fn(() => Promise.resolve({}));
  const headStarts = new HeadStarts({
    machines: { hasSpare: true, restore: () => setImmediate({ guest: { kill } }) },
    memory: { spare: { freeMib } },
    networks: { wanted: () => ({ policy: '' }) },
    snapshots: { isAtHand: () => isAtHand, fetch },
  });
  headStarts.begin(RECORD);
  return { headStarts, kill, fetch };
}

test('a host fetches nothing for a VM that it has not claimed', (t) => {
  assert.equal(begin(t, false).fetch.mock.callCount(), 0);
});

test('a host does not load a VM before its wake unless it has free memory for the VM', (t) => {
  assert.equal(begin(t, true, VM_MIB - 1).fetch.mock.callCount(), 0);
});

for (const isDiscarded of [false, true]) {
  test(`a host that stops ends the machine of a head start that is ${isDiscarded ? 'being discarded' : 'still kept'}`, async (t) => {
    const { headStarts, kill } = begin(t, true);
    if (isDiscarded) void headStarts.discard('a');
    await headStarts.close();
    assert.equal(kill.mock.callCount(), 1);
  });
}
