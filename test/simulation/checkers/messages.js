import assert from 'node:assert/strict';
import { NO_SNAPSHOT } from '#dist/schemas/records/vm.js';

/** An acknowledged message is delivered at least once, in order for its VM, until it is answered or dead-lettered. */
export function noLostMessage({ history, network }) {
  const cancels = new Set();
  return {
    requested: ({ subject, body }) => subject === 'vm.cancel' && cancels.add(body.id),
    settled({ isMessage, name, id, seq }, { error, timeline, json }) {
      if (!isMessage) return;
      if (error === 'cancelled')
        return assert.ok(cancels.has(id), `${id} is cancelled only if someone asked`);
      if (error === 'snapshot_damaged')
        return assert.equal(
          history.records.get(name).vm.local.digest,
          NO_SNAPSHOT,
          `${name} is a fork that was lost`,
        );
      if (error)
        return assert.match(error, /^(deleted|not_found)$/, `${id} is refused only if ${name} is gone`);
      const { due, had } = history.messagesUpTo(timeline, seq, json);
      assert.deepEqual(had, due, `${name} has had each message up to ${id} once, in order`);
    },
    changed({ kind, data, timeline: { name } }) {
      if (kind === 'message.cancelled' || kind === 'message.deadlettered')
        assert.ok(
          history.request(name, data.id).outcome.error,
          `${data.id} has an answer, so no event says that it failed`,
        );
    },
    finish() {
      for (const letter of network.server.streams.get('TORPOR_DEAD').messages.values()) {
        if (!letter.subject.startsWith('dead.letter.')) continue;
        const { vm, id } = letter.json;
        const { outcome } = history.request(vm, id);
        // A letter that a lost host had already sent can arrive after the answer.
        assert.ok(
          !outcome?.timeline || letter.timeUs > outcome.timeUs,
          `${id} has an answer, so it is no dead letter`,
        );
      }
      for (const { isMessage, name, id, outcome } of history.requests.values())
        assert.ok(!isMessage || outcome, `${id} to ${name} is answered`);
    },
  };
}

/** Memory and inbox position come from one instant, and a message leaves the inbox only once a stored snapshot has it. */
export function wholeSnapshots({ history, store }) {
  return {
    recorded({ name, vm }, before) {
      if (!vm || vm.state === 'deleted') return;
      const isNewFork = vm.parent && vm.stored.digest === NO_SNAPSHOT;
      assert.ok(isNewFork || store.has(vm.stored.digest), `the stored snapshot of ${name} is in the store`);
      for (const which of ['local', 'stored']) {
        const { digest, inbox } = vm[which];
        if (digest === NO_SNAPSHOT) continue;
        if (digest === before?.vm?.[which].digest && inbox.seq === before.vm[which].inbox.seq) continue;
        const { due, had } = history.messagesUpTo(
          history.timelines.get(vm.uid),
          inbox.seq,
          history.seenIn(digest),
        );
        // One more may have been handled and not yet reported.
        assert.ok(
          due.every((id, index) => had[index] === id) && had.length <= due.length + 1,
          `the ${which} snapshot of ${name} has ${had}, and its cursor says ${due}`,
        );
      }
    },
    deleted({ subject, seq }) {
      if (!subject.startsWith('vm.inbox.')) return;
      const name = subject.split('.')[2];
      const request = history.inbox(name).find((each) => each.seq === seq);
      const { vm } = history.records.get(name) ?? {};
      // A repeat of an id and a refused message are in no snapshot, and a deleted VM has none.
      if (!request || request.outcome?.error || (request.outcome && vm.state === 'deleted')) return;
      assert.ok(
        seq <= vm.stored.inbox.seq,
        `the inbox of ${name} is trimmed only behind its stored snapshot`,
      );
    },
  };
}
