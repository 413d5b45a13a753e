// Each fault is given the fleet and one of its computers. Its length is often over the lease.
import { STEPS } from '#dist/hosts/worker/steps.js';
import { LEASE_MS } from './computer.js';

const lengthOf = ({ scheduler }) =>
  scheduler.between(0, scheduler.random() < 0.5 ? LEASE_MS / 2 : 3 * LEASE_MS);
const startLater = (fleet, computer) => fleet.later(lengthOf(fleet), () => computer.start());

function crash(fleet, computer) {
  computer.crash();
  startLater(fleet, computer);
}

function pause(fleet, { worker }) {
  worker.pausedUntilMs = Math.max(worker.pausedUntilMs, fleet.scheduler.nowMs + lengthOf(fleet));
}

function powerOff(fleet, computer, losesDisk) {
  computer.powerOff({ losesDisk });
  startLater(fleet, computer);
}

/** What it sends meanwhile arrives afterwards. */
function holdBack(fleet, computer) {
  computer.heldUntilMs = Math.max(computer.heldUntilMs, fleet.scheduler.nowMs + lengthOf(fleet));
}

/** A pause takes hold only between events, so the step waits for the next one. */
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

function forAWhile(fleet, setting, chance) {
  fleet.network[setting] = chance;
  fleet.later(lengthOf(fleet), () => (fleet.network[setting] = 0));
}

/** None of these may cost a VM its machine. */
export const HARMLESS = {
  busOutage(fleet) {
    const durationMs = lengthOf(fleet) * (fleet.scheduler.random() < 0.05 ? 20 : 1);
    for (const computer of fleet.computers) fleet.network.cut(computer, durationMs);
  },
  repeats: (fleet) => forAWhile(fleet, 'repeats', 0.5),
  drain(fleet, { hostId }) {
    fleet.order(hostId, { op: 'drain', grace: '1s' });
    fleet.later(lengthOf(fleet), () => fleet.order(hostId, { op: 'resume' }));
  },
  storeOutage: (fleet) => (fleet.storeAwayUntilMs = fleet.scheduler.nowMs + lengthOf(fleet)),
};

export const FAULTS = {
  ...HARMLESS,
  ...{
    crash,
    pause,
    holdBack,
    crashAtStep: atStep(crash),
    pauseAtStep: atStep(pause),
    holdBackAtStep: atStep(holdBack),
  },
  stop: (_fleet, computer) => computer.stop(),
  reboot: (fleet, computer) => powerOff(fleet, computer, false),
  wipe: (fleet, computer) => powerOff(fleet, computer, true),
  partition: (fleet, computer) => fleet.network.cut(computer, lengthOf(fleet)),
  loss: (fleet) => forAWhile(fleet, 'loss', 0.03),
  killMachine: ({ scheduler }, { machines }) => scheduler.pick([...machines.values()])?.end(),
};
