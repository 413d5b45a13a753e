import type { VmRecord } from '../../../../schemas/records/vm.js';
import { setLongTimeout } from '../../../../schemas/values/duration.js';
import type { MemoryAdmission } from '../../../../src/lifecycle/admission/memory.js';
import { grantedNetwork } from '../../../../src/lifecycle/admission/network-policy.js';
import { liveVm } from '../../../../src/lifecycle/transitions/change.js';
import type { Machines, Restored } from '../../machines/machines.js';
import type { Networks } from '../../machines/networks.js';
import type { Restorable } from '../../machines/restorable.js';
import type { Snapshots } from '../../snapshots/snapshots.js';
import { machineMemoryMib } from '../../templates/boot.js';

/** A VM that has not been woken by then is not about to be. */
const KEPT_MS = 1000;

interface HeadStartsDeps {
  machines: Machines;
  memory: Pick<MemoryAdmission, 'spare'>;
  networks: Networks;
  snapshots: Snapshots;
}

interface HeadStart {
  policy: string;
  source: Promise<Restorable | undefined>;
  restored: Promise<Restored | undefined>;
  stopTimer(): void;
}

/**
 * Loads a sleeping VM into an empty VMM that is kept ready, while the host is still claiming the VM and reading its lanes.
 * The machine stays paused, so nothing is lost or done twice if the VM is not woken here after all.
 */
export class HeadStarts {
  readonly #byVm = new Map<string, HeadStart>();
  readonly #kills = new Set<Promise<void>>();

  constructor(private readonly deps: HeadStartsDeps) {}

  /** Call when a message has come for the VM. A failure is left for the wake to meet and report. */
  begin(record: VmRecord): void {
    const { machines, memory, networks, snapshots } = this.deps;
    const [{ name }, vm] = [record, liveVm(record)];
    if (vm?.state !== 'hibernated' || vm.parked || !machines.hasSpare || this.#byVm.size > 0) return;
    if (machineMemoryMib(vm.options.memoryMib) > memory.spare.freeMib) return;
    const { digest } = vm.local;
    if (!snapshots.isAtHand(name, digest, vm.template.digest)) return;
    const network = networks.wanted(vm.options.network, grantedNetwork(vm));
    const source = snapshots.fetch(name, digest, vm.template.digest, false).catch(() => undefined);
    const restored = source
      .then((found) => found && machines.restore(name, found, network))
      .catch(() => undefined);
    const stopTimer = setLongTimeout(KEPT_MS, () => void this.discard(name), { keepsProcess: false });
    this.#byVm.set(name, { policy: network.policy, source, restored, stopTimer });
  }

  /** The paused machine, if it was loaded from these very copies, and for this network policy. */
  async take(
    name: string,
    { snapshot, template }: Restorable,
    policy: string,
  ): Promise<Restored | undefined> {
    const found = this.#byVm.get(name);
    const source = await found?.source;
    // The cache gives a new object for a copy whose files it has had to verify or to replace.
    const isSame = source?.snapshot === snapshot && source.template === template;
    if (found?.policy !== policy || !isSame) return this.discard(name);
    if (!this.#byVm.delete(name)) return undefined;
    found.stopTimer();
    return found.restored;
  }

  async discard(name: string): Promise<undefined> {
    const found = this.#byVm.get(name);
    if (!found) return;
    this.#byVm.delete(name);
    found.stopTimer();
    // A machine that cannot be killed now is swept at the host's next start.
    const kill = found.restored.then((restored) => restored?.guest.kill()).catch(() => undefined);
    this.#kills.add(kill);
    await kill;
    this.#kills.delete(kill);
  }

  /** Returns once no machine of a head start is left. */
  async close(): Promise<void> {
    await Promise.all([...this.#kills, ...[...this.#byVm.keys()].map((name) => this.discard(name))]);
  }
}
