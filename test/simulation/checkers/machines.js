import assert from 'node:assert/strict';

/** The idle timer never evicts a working agent. A message that waits for a signal is not being worked on. */
export function noInterruptedWork({ captured }) {
  return {
    changed({ kind, data: { reason, digest } }) {
      if (kind !== 'vm.evicted' || (reason !== 'idle' && reason !== 'pressure')) return;
      const { turn, request, execs } = captured.get(digest);
      assert.ok(!turn || request?.op === 'wait', 'no timer evicts a working agent');
      assert.ok(
        Object.values(execs).every(({ hasEnded }) => hasEnded),
        'no timer evicts a running exec',
      );
    },
  };
}

/** At most one copy of a VM can commit state, answer or claim an effect, and machines stop with their host's lease. */
export function oneOwner({ history, charges, computers }) {
  /** By name: the machine that a rollback has replaced runs until it is killed, which is before its successor runs. */
  const replaced = new Map();
  return {
    recorded({ name, epoch, vm }, before) {
      assert.ok(epoch >= (before?.epoch ?? 0), `no earlier owner of ${name} commits`);
      if (vm?.generation?.token === before?.vm?.generation?.token) return;
      const isRollback =
        history.timelines.get(vm.uid) !== history.timelinesByToken.get(before?.vm?.generation?.token);
      replaced.set(name, isRollback ? before?.vm?.generation?.token : undefined);
    },
    changed({ kind, record: { name, owner } }) {
      if (kind !== 'vm.restored') return;
      for (const { hostId, machines } of computers)
        for (const { vm, token, isRunning } of machines.values())
          assert.ok(
            vm !== name || hostId === owner || !isRunning || !history.timelinesByToken.has(token),
            `${name} has stopped on ${hostId} before it goes on elsewhere`,
          );
    },
    acted({ vm: name, token, computer }) {
      const { owner, vm } = history.records.get(name);
      if (vm.generation?.token === token) replaced.delete(name);
      assert.ok(
        (vm.generation?.token === token || replaced.get(name) === token) && owner === computer.hostId,
        `only the owner's copy of ${name} runs`,
      );
    },
    finish() {
      const orders = [...history.requests.values()].filter(({ body }) => body === 'pay');
      assert.equal(new Set(charges).size, charges.length, 'no effect is repeated');
      assert.ok(charges.length <= orders.length, 'no effect is repeated under another key');
      assert.ok(
        charges.length >= orders.filter(({ outcome }) => !outcome?.error).length,
        'each effect is performed',
      );
    },
  };
}

/** The guest has a new token before any of the agent's code runs. */
export function everyRestoreAnnounced() {
  const machines = new Map();
  return {
    acted(machine) {
      assert.equal(machine.guest.token, machine.token, `${machine.vm} has its token before its agent runs`);
      assert.ok((machines.get(machine.token) ?? machine) === machine, 'no token is used twice');
      machines.set(machine.token, machine);
    },
  };
}
