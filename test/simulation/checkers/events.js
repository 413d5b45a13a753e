import assert from 'node:assert/strict';

/** Every change of a VM has one event, numbered without gaps and published at least once under a fixed id. */
export function completeRecord({ history, isHarmless }) {
  /** By uid: its latest record, and its events. */
  const vms = new Map();
  const events = new Map();
  return {
    recorded: ({ name, vm }) => vm && vms.set(vm.uid, { name, vm }),
    stored(message) {
      if (!message.subject.startsWith('event.') || !message.json.sequence) return;
      const event = message.json;
      const { uid, reason } = event.data;
      const published = events.get(uid) ?? events.set(uid, []).get(uid);
      const number = Number(event.sequence);
      assert.ok(number <= published.length + 1, `the events of ${event.subject} have no gap`);
      if (number <= published.length)
        return assert.deepEqual(event, published[number - 1], 'a repeated event is the same');
      published.push(event);
      if (isHarmless) assert.notEqual(reason, 'recover', `no outage or drain rolls ${event.subject} back`);
    },
    finish() {
      for (const uid of history.timelines.keys()) {
        const { name, vm } = vms.get(uid);
        const published = events.get(uid) ?? [];
        assert.deepEqual(
          [published.length, published.filter(({ type }) => type === 'torpor.vm.restored').length],
          [vm.sequence, vm.generation?.counter ?? 0],
          `every change of ${name} is published`,
        );
      }
    },
  };
}
