import assert from 'node:assert/strict';
import { MAX_SKEW_MS } from '../computer.js';
import { EPOCH_MS } from '../scheduler.js';

/**
 * A wait ends at a signal with its key, or at its time-out. A signal may come early, and ends one wait. A retry or
 * replay of the message gets the same outcome.
 */
export function signalsEndOneWait({ history, scheduler }) {
  /** By message, the id of the signal that it got or else null. */
  const endings = new Map();
  /** The signals that a VM has accepted, and the message that took each. */
  const accepted = [];
  const takers = new Map();
  const begun = new Map();
  /** By message, when its wait first began, and the earliest time-out that any of its attempts was given. */
  const firstMs = new Map();
  const timeOutsMs = new Map();
  /** The waits that timed out. A signal that the bus had by `openUntilMs` came in time on any host's clock. */
  const timedOut = [];
  return {
    changed({ kind, request, data }) {
      if (kind !== 'vm.signalled') return;
      accepted.push({ id: request.id, uid: data.uid, key: data.key });
      const passedOver = timedOut.find(
        ({ uid, key, openUntilMs }) =>
          uid === data.uid && key === data.key && request.timeUs / 1000 < openUntilMs,
      );
      assert.ok(
        !passedOver || takers.has(request.id),
        `${passedOver?.id} does not time out while ${request.id} is queued for it`,
      );
    },
    acted(_machine, { id, next }) {
      if (!begun.has(id)) begun.set(id, accepted.length);
      if (next?.startsWith('wait ') && !firstMs.has(id)) firstMs.set(id, scheduler.nowMs);
    },
    waiting: (_machine, { id, untilMs }) =>
      timeOutsMs.set(id, Math.min(timeOutsMs.get(id) ?? Infinity, untilMs ?? Infinity)),
    answered({ vm: name, token }, { turn: { id }, operation, result }) {
      if (operation.op !== 'wait') return;
      const signal = result.timedOut ? null : result.data;
      if (endings.has(id))
        return assert.equal(signal, endings.get(id), `the wait of ${id} ends as it did before`);
      endings.set(id, signal);
      if (signal !== null) {
        assert.equal(
          history.request(name, signal)?.body.key,
          operation.key,
          `${id} gets a signal of its VM and key`,
        );
        assert.ok(
          !takers.has(signal),
          `${signal} ends one wait, not those of ${takers.get(signal)} and ${id}`,
        );
        return void takers.set(signal, id);
      }
      // An earlier attempt can have timed out, and have been lost before its agent was told.
      const dueMs = timeOutsMs.get(id);
      assert.ok(EPOCH_MS + scheduler.nowMs + MAX_SKEW_MS >= dueMs, `${id} waits out its time`);
      const { uid } = history.timelinesByToken.get(token);
      const missed = accepted
        .slice(0, begun.get(id))
        .find((each) => each.uid === uid && each.key === operation.key && !takers.has(each.id));
      assert.equal(missed?.id, undefined, `${id} does not time out while a signal is there for it`);
      timedOut.push({
        id,
        uid,
        key: operation.key,
        openUntilMs: Math.max(EPOCH_MS + firstMs.get(id), dueMs - MAX_SKEW_MS),
      });
    },
    finish() {
      for (const { id, uid, key } of accepted) {
        const { vm } = history.records.get(history.timelines.get(uid).name);
        const isWaitedFor = vm.uid === uid && vm.parked?.keys.includes(key);
        assert.ok(takers.has(id) || !isWaitedFor, `${id} wakes the VM that waits for it`);
      }
    },
  };
}
