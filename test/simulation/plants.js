// Bugs that the simulation must find. Each names the checker that must find it, and one expression of the source with
// what takes its place. Where a file has the expression more than once, `after` is the text that comes just before it.
const plant = (checker, ...edits) => ({ checker, edits });
/** Few seeds have the faults, or the actions, that expose such a bug, so its search uses only those. */
const under = (faults, planted, actions) => ({ ...planted, faults, actions });
const edit = (file, expression, instead, after = '') => ({ file, expression, instead, after });
const actor = (file, ...rest) => edit(`hosts/worker/vm/${file}.ts`, ...rest);

export const PLANTS = {
  'no epoch check': under(
    ['holdBack', 'holdBackAtStep'],
    plant('oneOwner', actor('owned-record', 'this.current.revision', 'undefined', 'put(this.name, value,')),
  ),
  'no watchdog': under(
    ['partition', 'crash'],
    plant('oneOwner', actor('machine/machine', 'watchdog.guard(restore.generation.token)', 'null')),
  ),
  'takeover before the lease has ended': under(
    ['partition', 'crash'],
    plant('oneOwner', edit('hosts/worker/fleet/peers.ts', 'PATIENCE', '0.3', '*')),
  ),
  'silence counted during an outage': plant(
    'completeRecord',
    edit('hosts/worker/fleet/peers.ts', 'this.lease.steadySinceMs', '0'),
  ),
  "a dead owner's events dropped": under(
    ['crashAtStep'],
    plant('completeRecord', actor('owned-record', 'true', 'false', '{ #owesOutbox =')),
  ),
  'inbox trimmed behind the local snapshot': plant(
    'wholeSnapshots',
    actor('machine/uploader', 'vm?.stored.inbox', 'vm?.local.inbox'),
  ),
  'no replay': plant(
    'noLostMessage',
    edit('src/lifecycle/transitions/vm.ts', '{ inbox: pointer.inbox }', '{}'),
    edit('src/lifecycle/transitions/vm.ts', '{ inbox: local.inbox }', '{}'),
  ),
  'thaw without an announcement': plant(
    'everyRestoreAnnounced',
    actor('machine/start', 'loaded', '{ announce() {} }', 'resume(); await'),
  ),
  'a working agent counted as idle': plant(
    'noInterruptedWork',
    actor('actor', "'working'", "'parked'"),
    actor('machine/capturer', 'isBusy && !force', 'false'),
  ),
  'an exec started again after a recovery': under(
    ['killMachine'],
    plant(
      'execsRunOnce',
      actor('machine/machine', 'execsInterrupted(vm, why)', 'undefined'),
      actor(
        'commands/execs',
        'this.#watch(guest, exec)',
        "this.#watch(guest, exec, { command: ['note', exec.cause.id], env: {}, stdin: '', timeoutMs: null })",
      ),
    ),
  ),
  'lost execs not reported': plant(
    'execsRunOnce',
    edit('src/lifecycle/transitions/commands.ts', 'vm.unsavedExecs + 1', '0'),
  ),
  'a fork of an old snapshot': plant(
    'forksStandAlone',
    actor('commands/handlers/name-snapshot', "machine.status === 'none'", 'true'),
  ),
  'a fork that counts its capture as stored': plant(
    'wholeSnapshots',
    edit('src/lifecycle/transitions/options.ts', 'origin.storingOn === undefined', 'true'),
  ),
  "a promotion over the parent's work": plant(
    'promotionsLoseNothing',
    actor('commands/handlers/promote', '!isUnchangedSince(vm, fork.parent.digest)', 'false'),
  ),
  'a rollback that keeps nothing': plant(
    'rollbacksAreExact',
    actor('machine/replacement', "machine.status !== 'none'", 'false'),
  ),
  'a signal that is never used up': plant(
    'signalsEndOneWait',
    actor('agent-calls/waits', 'taken.size > 0', 'false'),
  ),
  'a time-out that overtakes a queued signal': under(
    ['holdBack', 'partition'],
    plant(
      'signalsEndOneWait',
      actor('agent-calls/waits', 'await this.deps.control().hasSignal(key)', 'false'),
    ),
    ['timedWait'],
  ),
  'a signal that wakes no VM': plant(
    'signalsEndOneWait',
    edit('src/lifecycle/transitions/commands.ts', 'parked?.keys.includes(key)', 'false'),
  ),
  'no alarm for a VM that is let go': plant(
    'timersFireOnce',
    actor('agent-calls/timers', 'this.dueAtMs', 'Infinity', 'Math.min('),
  ),
  'a recurring timer that floods the inbox': plant(
    'timersFireOnce',
    actor('agent-calls/timers', 'wasAnswered(value, last.position)', 'true'),
  ),
  'a delete that leaves the backlog': plant(
    'deletesAreFinal',
    actor('commands/handlers/delete', 'messages.refuseUpTo(upToSeq, error)', 'null'),
  ),
  'a repeated command run again': plant(
    'idsWorkOnce',
    actor('commands/commands', 'bus.results.slot(record.name, cause).repeatIfSettled()', 'false'),
  ),
  'a repeated message delivered again': plant(
    'idsWorkOnce',
    actor('messages/answers', '!standing.isOwn', 'false'),
  ),
};
