// One for each promise. They see only the bus, the store and the outside world, and know nothing of the faults.
import assert from 'node:assert/strict';

const json = ({ data }) => JSON.parse(Buffer.from(data).toString());
const idOf = ({ header }) => header.find(([name]) => name === 'Torpor-Id')[1][0];
const isRecord = ({ subject }) => subject.startsWith('$KV.torpor_vms.');
const isInbox = ({ subject }) => subject.startsWith('vm.inbox.');

/** Each id in the order that the bus first stored it. */
class Inboxes {
  #byVm = new Map();

  add(message) {
    const [vm, id] = [message.subject.split('.')[2], idOf(message)];
    if (!this.#byVm.has(vm)) this.#byVm.set(vm, new Map());
    if (!this.#byVm.get(vm).has(id)) this.#byVm.get(vm).set(id, message.seq);
  }

  ids(vm, upToSeq = Infinity) {
    return [...(this.#byVm.get(vm) ?? [])].filter(([, seq]) => seq <= upToSeq).map(([id]) => id);
  }
}

function noLostMessage(fleet) {
  const [inboxes, replies] = [new Inboxes(), new Map()];
  return {
    stored(message) {
      if (isInbox(message)) inboxes.add(message);
      if (!message.subject.startsWith('vm.reply.')) return;
      const [, , vm, id] = message.subject.split('.');
      assert.ok(!replies.has(message.subject), `${id} is answered once`);
      replies.set(message.subject, message);
      const ids = inboxes.ids(vm);
      assert.deepEqual(
        json(message),
        ids.slice(0, ids.indexOf(id) + 1),
        `${vm} has had each message up to ${id} once, in order`,
      );
    },
    finish() {
      for (const vm of fleet.vms) {
        const ids = inboxes.ids(vm);
        for (const id of ids) assert.ok(replies.has(`vm.reply.${vm}.${id}`), `${id} to ${vm} is answered`);
        assert.equal(
          ids.filter((id) => id.startsWith('timer-')).length,
          fleet.sent.filter((sent) => sent.vm === vm && sent.body === 'timer').length,
          `each timer of ${vm} has fired once`,
        );
      }
    },
  };
}

function noInterruptedWork(fleet) {
  return {
    stored(message) {
      assert.ok(!message.subject.startsWith('event.vm.deleted.'), 'no timer deletes a VM');
      if (!message.subject.startsWith('event.vm.evicted.')) return;
      const { reason, digest } = json(message).data;
      const { turn } = fleet.captured.get(digest);
      if (reason === 'idle' || reason === 'pressure')
        assert.ok(!turn || turn.outcome, 'no timer evicts a working agent');
    },
  };
}

function wholeSnapshots(fleet) {
  const [inboxes, records] = [new Inboxes(), new Map()];
  return {
    stored(message) {
      if (isInbox(message)) inboxes.add(message);
      const record = isRecord(message) && json(message);
      if (!record.vm) return;
      const { name, vm } = record;
      records.set(name, record);
      assert.ok(fleet.store.has(vm.stored.digest), `the stored snapshot of ${name} is in the store`);
      for (const { digest, inbox } of [vm.local, vm.stored]) {
        const [{ seen }, ids] = [fleet.captured.get(digest), inboxes.ids(name, inbox.seq)];
        // One more may have been handled and not yet reported.
        assert.ok(
          ids.every((id, index) => seen[index] === id) && seen.length <= ids.length + 1,
          `a snapshot of ${name} matches its cursor`,
        );
      }
    },
    deleted(message) {
      const vm = message.subject.split('.')[2];
      if (isInbox(message) && inboxes.ids(vm, message.seq).length > inboxes.ids(vm, message.seq - 1).length)
        assert.ok(
          message.seq <= records.get(vm).vm.stored.inbox.seq,
          `the inbox of ${vm} is trimmed only behind its stored snapshot`,
        );
    },
  };
}

function oneOwner(fleet) {
  const records = new Map();
  return {
    stored(message) {
      if (!isRecord(message)) return;
      const record = json(message);
      assert.ok(
        record.epoch >= (records.get(record.name)?.epoch ?? 0),
        `no earlier owner of ${record.name} commits`,
      );
      records.set(record.name, record);
    },
    acted({ vm, token, computer }) {
      const {
        owner,
        vm: { generation },
      } = records.get(vm);
      assert.ok(
        generation.token === token && owner === computer.hostId,
        `only the owner's copy of ${vm} runs`,
      );
    },
    finish() {
      assert.equal(new Set(fleet.charges).size, fleet.charges.length, 'no effect is repeated');
      assert.equal(
        fleet.charges.length,
        fleet.sent.filter(({ body }) => body === 'pay').length,
        'each effect is performed',
      );
    },
  };
}

function everyRestoreAnnounced() {
  const machines = new Map();
  return {
    acted(machine) {
      assert.equal(machine.guest.token, machine.token, `${machine.vm} has its token before its agent runs`);
      assert.equal(machines.get(machine.token) ?? machine, machine, 'no token is used twice');
      machines.set(machine.token, machine);
    },
  };
}

function completeRecord(fleet) {
  const [events, records, restores] = [new Map(), new Map(), new Map()];
  return {
    stored(message) {
      if (isRecord(message)) records.set(message.subject, json(message));
      const event = message.subject.startsWith('event.') && json(message);
      if (!event.sequence) return;
      const told = events.get(event.subject) ?? events.set(event.subject, []).get(event.subject);
      const number = Number(event.sequence);
      assert.ok(number <= told.length + 1, `the events of ${event.subject} have no gap`);
      if (number <= told.length)
        return assert.deepEqual(event, told[number - 1], 'a repeated event is the same');
      told.push(event);
      if (event.type === 'torpor.vm.restored')
        restores.set(event.subject, (restores.get(event.subject) ?? 0) + 1);
      if (fleet.isHarmless)
        assert.notEqual(event.data.reason, 'recover', `no outage or drain rolls ${event.subject} back`);
    },
    finish() {
      for (const { name, vm } of records.values())
        assert.deepEqual(
          [events.get(name)?.length, restores.get(name)],
          [vm.sequence, vm.generation.counter],
          `every change of ${name} is told`,
        );
    },
  };
}

export const CHECKERS = {
  noLostMessage,
  noInterruptedWork,
  wholeSnapshots,
  oneOwner,
  everyRestoreAnnounced,
  completeRecord,
};
