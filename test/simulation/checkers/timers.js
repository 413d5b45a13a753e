import assert from 'node:assert/strict';
import { durationMs } from '#dist/schemas/values/duration.js';
import { MAX_SKEW_MS } from '../computer.js';

/**
 * A timer puts one message in its own VM's inbox, and not before its time. It lasts through the loss of a host, a
 * rollback and a promotion. A fork has none. A recurring one has one message in the inbox at a time, and ends
 * when it is deleted. The agent names each timer after the message that sets it.
 */
export function timersFireOnce({ history }) {
  /** For each message that has set a timer, the timer's latest message. */
  const fired = new Map();
  const deleted = new Set();
  return {
    requested(request, message) {
      const { name, timeUs } = request;
      const key = message.headerValue('Torpor-Timer');
      if (key === undefined) return;
      const order = history.request(name, key);
      assert.ok(order, `the timer ${key} fires only in the VM that set it, not in ${name}`);
      if (order.body.startsWith('timer')) assert.ok(!fired.has(order), `the timer ${key} fires once`);
      else if (fired.has(order))
        assert.ok(fired.get(order).outcome, `the timer ${key} has one message at a time`);
      fired.set(order, request);
      const isStopped = history
        .inbox(name)
        .some(({ body, outcome }) => body === `stop ${key}` && outcome?.timeline);
      // A lost host's message can have been on its way.
      assert.ok(
        !isStopped || history.isFromLostHost(message),
        `the timer ${key} does not fire after its delete`,
      );
      // One host's clock sets it, and another's may fire it.
      const waitedMs = (timeUs - order.timeUs) / 1000 + 2 * MAX_SKEW_MS;
      assert.ok(waitedMs >= durationMs(order.body.split(' ')[1]), `the timer ${key} waits out its time`);
    },
    changed: ({ kind, data }) => kind === 'vm.deleted' && deleted.add(data.uid),
    finish() {
      for (const order of history.requests.values()) {
        const timeline = order.isMessage && order.body.startsWith('timer') && order.outcome?.timeline;
        if (timeline && !deleted.has(timeline.uid))
          assert.ok(fired.has(order), `the timer ${order.id} fires`);
      }
    },
  };
}
