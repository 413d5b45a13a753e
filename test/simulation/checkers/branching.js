import assert from 'node:assert/strict';
import { NO_SNAPSHOT } from '#dist/schemas/records/vm.js';

/**
 * A snapshot has all that its VM had answered before it was asked for. A fork starts from exactly that state, with an
 * empty inbox, and never shares later state with its parent or its siblings. A snapshot is reported only once it is
 * stored, and a fork that is lost before then says so.
 */
export function forksStandAlone({ history, store }) {
  const digests = new Map();
  return {
    named({ name, digest, request, timeline }) {
      digests.set(name, digest);
      const missing = timeline.missingFrom(history.seenIn(digest), request);
      assert.deepEqual(missing, [], `${name} has all the earlier work of ${timeline.name}`);
    },
    recorded({ name, vm }, before) {
      if (vm?.local.digest === NO_SNAPSHOT && before.vm.local.digest !== NO_SNAPSHOT)
        assert.match(vm.error.message, /lost with its host/, `${name} says why it was given up`);
    },
    changed({ kind, data, request, timeline }) {
      if (kind === 'snapshot.taken' && data.snapshot !== null)
        assert.ok(store.has(data.digest), `${data.snapshot} is reported only once it is stored`);
      if (kind === 'vm.created' && request.body.snapshot)
        assert.equal(
          timeline.digest,
          digests.get(request.body.snapshot),
          `${timeline.name} is made from its snapshot`,
        );
    },
    acted({ vm: name, token, guest }, { id }) {
      const { base } = history.timelinesByToken.get(token);
      const { seen } = guest.state;
      assert.ok(history.request(name, id), `${name} does not work on ${id}, which was sent to another VM`);
      assert.ok(
        seen.length >= base.length &&
          seen.every((each, index) =>
            index < base.length ? each === base[index] : history.request(name, each),
          ),
        `${name} has its snapshot's ${base} and then only its own work, but it has ${seen}`,
      );
    },
  };
}

/**
 * A rollback happens once if it succeeds, and otherwise not at all. The VM goes on from that snapshot, replays no
 * message, and keeps the state that was replaced.
 */
export function rollbacksAreExact({ history }) {
  const digests = new Map();
  const applied = new Set();
  return {
    recorded({ vm }) {
      for (const { name, digest } of vm?.kept ?? []) digests.set(name, digest);
    },
    changed(change) {
      const { kind, data, request, timeline, timelineBefore } = change;
      if (kind === 'snapshot.taken') digests.set(data.snapshot, data.digest);
      if (kind !== 'vm.restored' || data.reason !== 'rollback' || data.promoted) return;
      assert.ok(!applied.has(request), `${request.id} rolls ${timeline.name} back once`);
      applied.add(request);
      assert.equal(
        data.digest,
        digests.get(request.body.snapshot),
        `${timeline.name} goes on from its snapshot`,
      );
      assertReplacedWell(history, change, timelineBefore);
    },
    finish() {
      for (const request of history.requests.values())
        if (request.subject === 'vm.restore' && request.body.snapshot) assertResultIsTrue(request, applied);
    },
  };
}

/**
 * A promotion happens once if it succeeds, and otherwise not at all. The parent goes on with all of the fork's work, and
 * loses none of its own without `force`. Without `keep`, the fork is then deleted.
 */
export function promotionsLoseNothing({ history }) {
  const applied = new Map();
  /** By the uid of each fork: the digest that it was made from, and its parent's timeline when that was taken. */
  const origins = new Map();
  const timelinesByDigest = new Map();
  /** For each promotion, the timeline of its fork when it was sent. */
  const forkTimelines = new Map();
  const deleted = new Set();
  return {
    named: ({ name, timeline }) => timelinesByDigest.set(name, timeline),
    requested(request) {
      const fork = request.subject === 'vm.promote' && history.records.get(request.body.fork)?.vm;
      if (fork) forkTimelines.set(request, history.timelines.get(fork.uid));
    },
    changed(change) {
      const { kind, data, request, timeline, timelineBefore } = change;
      if (kind === 'vm.created' && data.parent) origins.set(data.uid, data.parent);
      if (kind === 'vm.deleted') deleted.add(data.uid);
      if (kind !== 'vm.restored' || !data.promoted) return;
      const { uid, vm: fork } = data.promoted;
      assert.ok(!applied.has(request), `${request.id} promotes ${fork} once`);
      applied.set(request, uid);
      if (forkTimelines.get(request) === history.timelines.get(uid))
        assert.deepEqual(
          forkTimelines.get(request).missingFrom(timeline.base, request),
          [],
          `${timeline.name} gets all the work of ${fork}`,
        );
      assertReplacedWell(history, change, timelineBefore);
      if (request.body.force) return;
      const { digest, snapshot } = origins.get(uid);
      const unchanged = `${timeline.name} has not changed since ${fork} was forked`;
      assert.ok(timelinesByDigest.get(snapshot) === timelineBefore, unchanged);
      assert.deepEqual(timelineBefore.missingFrom(history.seenIn(digest)), [], unchanged);
    },
    finish() {
      for (const request of history.requests.values()) {
        if (request.subject !== 'vm.promote') continue;
        assertResultIsTrue(request, applied);
        if (applied.has(request) && !request.body.keep)
          assert.ok(deleted.has(applied.get(request)), `${request.body.fork} is deleted after its promotion`);
      }
    },
  };
}

function assertReplacedWell(history, { data, record, timeline }, timelineBefore) {
  const again = timelineBefore.work.filter(({ isMessage, seq }) => isMessage && seq > timeline.afterSeq);
  assert.deepEqual(
    again.map(({ id }) => id),
    [],
    `${timeline.name} replays no message`,
  );
  const passed = history
    .inbox(timeline.name)
    .filter(({ seq, outcome }) => seq <= timeline.afterSeq && !outcome);
  assert.deepEqual(
    passed.map(({ id }) => id),
    [],
    `${timeline.name} passes over no message`,
  );
  if (data.replacedError) return;
  const { digest } = record.vm.kept.find(({ name }) => name === data.replaced);
  assert.deepEqual(
    timelineBefore.missingFrom(history.seenIn(digest)),
    [],
    `${data.replaced} keeps all the work of ${timeline.name}`,
  );
}

function assertResultIsTrue(request, applied) {
  const { id, outcome } = request;
  assert.ok(outcome, `${id} gets a result`);
  assert.equal(applied.has(request), !outcome.error, `the result of ${id} says whether it happened`);
}
