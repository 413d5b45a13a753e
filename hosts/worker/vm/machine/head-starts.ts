import type { VmRecord } from '../../../../schemas/records/vm.js';
import { setLongTimeout } from '../../../../schemas/values/duration.js';
import { grantedNetwork } from '../../../../src/lifecycle/admission/network-policy.js';
import { liveVm } from '../../../../src/lifecycle/transitions/change.js';
import type { Machines, Restored } from '../../machines/machines.js';
import type { Networks } from '../../machines/networks.js';
import type { Snapshots, Unverified } from '../../snapshots/snapshots.js';

/** A VM that has not been woken by then is not about to be. */
const KEPT_MS = 1000;

interface HeadStart {
  digest: string;
  policy: string;
  source: Promise<Unverified | undefined>;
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

  constructor(private readonly deps: { machines: Machines; networks: Networks; snapshots: Snapshots }) {}

  /** Call when a message has come for the VM. A failure is left for the wake to meet and report. */
  begin(record: VmRecord): void {
    const { machines, networks, snapshots } = this.deps;
    const [{ name }, vm] = [record, liveVm(record)];
    if (vm?.state !== 'hibernated' || vm.parked || !machines.hasSpare || this.#byVm.size > 0) return;
    const { digest } = vm.local;
    if (!snapshots.isAtHand(name, digest, vm.template.digest)) return;
    const network = networks.wanted(vm.options.network, grantedNetwork(vm));
    const source = snapshots.fetchUnverified(name, digest, vm.template.digest).catch(() => undefined);
    const restored = source
      .then((found) => found && machines.restore(name, found, network))
      .catch(() => undefined);
    const stopTimer = setLongTimeout(KEPT_MS, () => void this.discard(name), { keepsProcess: false });
    this.#byVm.set(name, { digest, policy: network.policy, source, restored, stopTimer });
  }

  /** The cached snapshot that a head start has found, if it is the one with this digest. */
  async sourceOf(name: string, digest: string): Promise<Unverified | undefined> {
    const found = this.#byVm.get(name);
    return found?.digest === digest ? found.source : undefined;
  }

  /** The paused machine, if it was loaded from this source and for this network policy. */
  async take(name: string, source: object, policy: string): Promise<Restored | undefined> {
    const found = this.#byVm.get(name);
    if (found?.policy !== policy || (await found.source) !== source) return this.discard(name);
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
