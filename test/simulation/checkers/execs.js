import assert from 'node:assert/strict';

/**
 * An exec runs at most once and always gets a result. It sees all that its VM had answered before it was sent.
 * Its changes last, unless a recovery reports them lost.
 */
export function execsRunOnce({ history }) {
  const begun = new Map();
  const ended = new Set();
  const eventKinds = new Map();
  return {
    execBegan(_machine, { id, stdout }) {
      assert.ok(!begun.has(id), `${id} starts once`);
      begun.set(id, atob(stdout));
    },
    execEnded(_machine, { id }) {
      assert.ok(!ended.has(id), `${id} ends once`);
      ended.add(id);
    },
    settled(request, { error, timeline, json }) {
      if (request.subject !== 'vm.exec' || error) return;
      const { id } = request;
      assert.ok(ended.has(id), `${id} has ended before its result says so`);
      assert.equal(json.stdout, begun.get(id), `the result of ${id} has its own output`);
      assert.deepEqual(
        timeline.missingFrom(JSON.parse(json.stdout), request),
        [],
        `${id} sees all earlier work`,
      );
    },
    changed({ kind, data, timeline }) {
      if (kind.startsWith('exec.')) eventKinds.set(data.id, [...(eventKinds.get(data.id) ?? []), kind]);
      if (kind !== 'vm.restored') return;
      const lost = timeline.work.filter(
        ({ id, isMessage }) => !isMessage && !history.seenIn(data.digest).includes(id),
      );
      assert.ok(
        lost.length <= data.lostExecs,
        `${timeline.name} reports the loss of ${lost.map(({ id }) => id)}`,
      );
    },
    finish() {
      for (const { subject, id, outcome } of history.requests.values()) {
        if (subject !== 'vm.exec') continue;
        assert.ok(outcome, `${id} gets a result`);
        if (!begun.has(id)) continue;
        assert.deepEqual(eventKinds.get(id), ['exec.started', 'exec.finished'], `${id} has its two events`);
        assert.match(outcome.error ?? 'ok', /^(ok|interrupted|deleted)$/, `${id} ran, so it was not refused`);
      }
    },
  };
}
