// The kinds of fault. Each is given the fleet and one of its computers, and often lasts longer than the lease.
import { STEPS } from '#dist/hosts/worker/steps.js';
import { range } from '../support/until.js';
import { LEASE_MS } from './computer.js';

const randomDurationMs = ({ scheduler }) =>
  scheduler.between(0, scheduler.random() < 0.5 ? LEASE_MS / 2 : 3 * LEASE_MS);
const startLater = (fleet, computer) => fleet.later(randomDurationMs(fleet), () => computer.start());

function crash(fleet, computer) {
  computer.crash();
  startLater(fleet, computer);
}

function pause(fleet, { worker }) {
  worker.pausedUntilMs = Math.max(worker.pausedUntilMs, fleet.scheduler.nowMs + randomDurationMs(fleet));
}

function powerOff(fleet, computer, losesDisk) {
  computer.powerOff({ losesDisk });
  startLater(fleet, computer);
}

/** Delays the computer's traffic without closing its connections, so what it sends meanwhile arrives afterwards. */
function holdBack(fleet, computer) {
  computer.heldUntilMs = Math.max(computer.heldUntilMs, fleet.scheduler.nowMs + randomDurationMs(fleet));
}

/** Injects the fault at a labelled step. A pause starts only between events, so the step waits for the next event. */
const atStep = (fault) => (fleet, computer) => {
  const wanted = fleet.scheduler.pick(STEPS);
  let passed = 0;
  computer.trap = (label) => {
    if (label !== wanted && ++passed < 20) return undefined;
    computer.trap = undefined;
    fault(fleet, computer);
    return fleet.scheduler.sleep(0);
  };
};

/** The subject prefixes of what hosts write. */
const WRITES = [
  '$KV.torpor_vms.',
  '$KV.torpor_timers.',
  '$KV.torpor_snapshots.',
  'event.',
  'dead.',
  'result.',
  'vm.reply.',
  'torpor.id.',
  'vm.inbox.',
  'snapshot.take',
  'vm.create',
  'vm.delete',
  'torpor.control.',
  'torpor.effect.',
  'torpor.signal.',
  'torpor.wait.',
  'torpor.alarm.',
  'torpor.fork.',
  'torpor.owner.',
];

/** Injects the fault into whichever host next makes one of three random kinds of write, as that write is sent. */
const atWrite = (fault) => (fleet) => {
  const { scheduler, network } = fleet;
  const wanted = range(3).map(() => scheduler.pick(WRITES));
  network.trap = (place, subject) => {
    if (place === fleet.users || !wanted.some((start) => subject.startsWith(start))) return;
    // The frequent kinds must leave the rare ones a chance.
    if (/^(\$KV.torpor_vms|event|torpor.id|torpor.control)\./.test(subject) && scheduler.random() < 0.8)
      return;
    network.trap = undefined;
    fault(fleet, place);
  };
};

/** Delays the computer's traffic until another host has taken over its VMs. */
function delayUntilAfterTakeover({ scheduler }, computer) {
  const untilMs = scheduler.nowMs + scheduler.between(1.25 * LEASE_MS, 2.5 * LEASE_MS);
  computer.heldUntilMs = Math.max(computer.heldUntilMs, untilMs);
}

function forAWhile(fleet, setting, chance) {
  fleet.network[setting] = chance;
  fleet.later(randomDurationMs(fleet), () => (fleet.network[setting] = 0));
}

/** None of these may cost a VM its machine. */
export const HARMLESS = {
  busOutage(fleet) {
    const durationMs = randomDurationMs(fleet) * (fleet.scheduler.random() < 0.05 ? 20 : 1);
    for (const place of [...fleet.computers, fleet.users]) fleet.network.cut(place, durationMs);
  },
  repeats: (fleet) => forAWhile(fleet, 'repeats', 0.5),
  drain(fleet, { hostId }) {
    fleet.order(hostId, { op: 'drain', grace: '1s' });
    fleet.later(randomDurationMs(fleet), () => fleet.order(hostId, { op: 'resume' }));
  },
  storeOutage: (fleet) => (fleet.storeAwayUntilMs = fleet.scheduler.nowMs + randomDurationMs(fleet)),
};

export const FAULTS = {
  ...HARMLESS,
  crash,
  pause,
  holdBack,
  crashAtStep: atStep(crash),
  pauseAtStep: atStep(pause),
  holdBackAtStep: atStep(holdBack),
  crashAfterWrite: atWrite((fleet, computer) => fleet.later(0, () => crash(fleet, computer))),
  wipeAfterWrite: atWrite((fleet, computer) => fleet.later(0, () => powerOff(fleet, computer, true))),
  lateWrite: atWrite(delayUntilAfterTakeover),
  stop: (_fleet, computer) => computer.stop(),
  reboot: (fleet, computer) => powerOff(fleet, computer, false),
  wipe: (fleet, computer) => powerOff(fleet, computer, true),
  partition: (fleet, computer) => fleet.network.cut(computer, randomDurationMs(fleet)),
  loss: (fleet) => forAWhile(fleet, 'loss', 0.03),
  killMachine: ({ scheduler }, { machines }) => scheduler.pick([...machines.values()])?.end(),
};
