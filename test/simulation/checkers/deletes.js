import assert from 'node:assert/strict';
import { durationMs } from '#dist/schemas/values/duration.js';
import { MAX_SKEW_MS } from '../computer.js';
import { EPOCH_MS } from '../scheduler.js';

/**
 * A VM is deleted only if someone asked. The delete ends its machine for good, dead-letters its backlog, and frees
 * what it had on the bus.
 */
export function deletesAreFinal({ history, network, scheduler, computers }) {
  const creates = new Map();
  const deleted = new Set();
  const deletes = new Set();
  const letters = new Set();
  const { streams } = network.server;
  return {
    changed({ kind, data: { uid, reason }, request, timeline: { name } }) {
      assert.ok(!deleted.has(uid), `nothing happens to ${name} after its delete`);
      if (kind === 'vm.created') creates.set(uid, request);
      if (kind !== 'vm.deleted') return;
      deleted.add(uid);
      if (reason !== undefined) {
        const { body, timeUs } = creates.get(uid);
        const livedMs = EPOCH_MS + scheduler.nowMs - timeUs / 1000 + 2 * MAX_SKEW_MS;
        return assert.ok(
          livedMs >= durationMs(body.deleteAfter ?? 'never'),
          `no timer deletes ${name} unasked`,
        );
      }
      deletes.add(request);
      const backlog = history.inbox(name).filter(({ seq, outcome }) => seq < request.seq && !outcome);
      assert.deepEqual(
        backlog.map(({ id }) => id),
        [],
        `the backlog of ${name} is answered or dead-lettered`,
      );
    },
    acted: ({ vm, token }) =>
      assert.ok(!deleted.has(history.timelinesByToken.get(token).uid), `${vm} never runs after its delete`),
    stored(message) {
      if (message.subject.startsWith('dead.letter.')) letters.add(`${message.json.vm}.${message.json.id}`);
    },
    settled(request, { error }) {
      const { name, id, subject, isMessage } = request;
      if (isMessage && error && error !== 'cancelled')
        assert.ok(letters.has(`${name}.${id}`), `${id} is kept as a dead letter`);
      if (subject === 'vm.delete')
        assert.equal(deletes.has(request), !error, `the result of ${id} says whether it happened`);
    },
    finish() {
      const held = ['TORPOR_EFFECTS', 'TORPOR_SIGNALS'].flatMap((name) => [
        ...streams.get(name).messages.values(),
      ]);
      for (const uid of deleted) {
        const left = held.filter(({ subject }) => subject.includes(uid)).map(({ subject }) => subject);
        assert.deepEqual(left, [], `${history.timelines.get(uid).name} leaves no effect, signal or wait`);
      }
      for (const computer of computers)
        for (const machine of computer.machines.values())
          assert.ok(
            !deleted.has(history.timelinesByToken.get(machine.token)?.uid) || !machine.isRunning,
            `${machine.vm} leaves no running machine`,
          );
    },
  };
}
