import { setTimeout } from 'node:timers/promises';
import type { Logger } from 'pino';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import type { EgressRefusal } from '../../../schemas/values/egress.js';
import { entriesOf, type Network } from '../../../schemas/values/network.js';
import type { Bus } from '../../../src/bus/bus.js';
import { ServerAddresses } from '../../../src/bus/connection/server-addresses.js';
import { withoutGuarded } from '../../../src/lifecycle/admission/network-policy.js';
import type { Machine } from '../../drivers/driver.js';
import type { BoundSecrets } from '../../network/egress/proxy-settings.js';
import { readOwnAddresses } from '../../network/firewall/own-addresses.js';
import type { Firewall } from '../../network/firewall/rules.js';
import type { NetworkLimits } from '../../network/firewall/ruleset.js';
import type { WantedNetwork } from './spares.js';

const REFRESH_MS = 2000;

type GuardedAddresses = Omit<Firewall, 'entries'>;

interface Policy {
  network: Network;
  /** The operator's or the template's policy. Unlike `network`, it can open an address of the host or the bus. */
  granted: Network;
}

/** Enforces each machine's network policy, and renews it as the addresses of the host and the bus change. */
export class Networks {
  readonly #busAddresses: ServerAddresses;
  readonly #policies = new Map<Machine, Policy & { vm: string; isFailing: boolean }>();
  readonly #bound = new WeakMap<Machine, BoundSecrets>();
  readonly #refusalListeners = new WeakMap<Machine, (refusal: EgressRefusal) => void>();

  /** The policies are renewed until `bus` is closed. */
  constructor(
    /** Why this host can enforce no policy but `none`. Undefined if it can enforce all. */
    readonly obstacle: string | undefined,
    private readonly limits: NetworkLimits,
    private readonly bus: Bus,
    private readonly log: Logger,
  ) {
    this.#busAddresses = new ServerAddresses(bus);
    void this.#refreshPeriodically();
  }

  assertEnforceable(network: Network): void {
    if (this.obstacle === undefined || entriesOf(network).length === 0) return;
    const message = `This host cannot enforce a network policy: ${this.obstacle}. Mend that and restart it, or set "network" to "none".`;
    throw new TorporError('unsupported', message);
  }

  /** The addresses of this host and of the bus, which only a `granted` policy can open to a VM. */
  async guarded(): Promise<string[]> {
    return guardedIn(await this.#readAddresses());
  }

  /** Returns once the policy is in force. On a failure, the previous policy stays. */
  async apply(vm: string, machine: Machine, network: Network, granted = network): Promise<void> {
    this.assertEnforceable(network);
    const before = this.#policies.get(machine);
    this.track(vm, machine, network, granted);
    try {
      await this.#enforce(machine, await this.#readAddresses());
    } catch (error) {
      if (before && this.#policies.has(machine)) this.#policies.set(machine, before);
      throw error;
    }
  }

  onRefusal(machine: Machine, listener: (refusal: EgressRefusal) => void): void {
    this.#refusalListeners.set(machine, listener);
  }

  /** Replaces the secrets that the machine's proxy adds to requests. They are in force on return, if it has a policy yet. */
  async bind(machine: Machine, bound: BoundSecrets): Promise<void> {
    this.#bound.set(machine, bound);
    if (this.#policies.has(machine)) await this.#enforce(machine, await this.#readAddresses());
  }

  /** Describes a policy, for a VMM that is started before its VM is known. */
  wanted(network: Network, granted: Network): WantedNetwork {
    return {
      policy: JSON.stringify([network, granted]),
      applyTo: async (machine) =>
        machine.setNetwork({
          ...firewallOf({ network, granted }, await this.#readAddresses()),
          limits: this.limits,
        }),
    };
  }

  /** Tracks a policy without applying it, as for an adopted machine that has it already. */
  track(vm: string, machine: Machine, network: Network, granted = network): void {
    if (!this.#policies.has(machine)) void machine.exited.then(() => this.#policies.delete(machine));
    this.#policies.set(machine, { vm, network, granted, isFailing: false });
  }

  /** It reads the policy and the secrets only now, so that a call that was slow cannot put older ones back. */
  async #enforce(machine: Machine, addresses: GuardedAddresses): Promise<void> {
    const policy = this.#policies.get(machine) ?? { network: 'none', granted: 'none' };
    await machine.setNetwork({
      ...firewallOf(policy, addresses),
      limits: this.limits,
      bound: this.#bound.get(machine),
      onRefusal: (refusal) => this.#refusalListeners.get(machine)?.(refusal),
    });
  }

  async #readAddresses(): Promise<GuardedAddresses> {
    const [own, bus] = await Promise.all([readOwnAddresses(), this.#busAddresses.list()]);
    return { own, bus };
  }

  async #refreshPeriodically(): Promise<void> {
    while (await setTimeout(REFRESH_MS, true, { signal: this.bus.closed, ref: false }).catch(() => false)) {
      await this.#refresh().catch((error: unknown) => {
        this.log.warn({ err: error }, "The host's addresses could not be read. The VMs keep their rules.");
      });
    }
  }

  async #refresh(): Promise<void> {
    if (this.#policies.size === 0) return;
    const addresses = await this.#readAddresses();
    for (const [machine, policy] of this.#policies) {
      if (this.bus.closed.aborted) return;
      try {
        await this.#enforce(machine, addresses);
        policy.isFailing = false;
      } catch (error) {
        const { vm, isFailing } = policy;
        if (!isFailing && this.#policies.has(machine) && !hasCode(error, 'ENOENT'))
          this.log.warn(
            { err: error, vm },
            "The VM's network could not be renewed, and will be tried again.",
          );
        policy.isFailing = true;
      }
    }
  }
}

/** Filters the policy again on each host, because an address that one host allowed may be the next host's own. */
function firewallOf({ network, granted }: Policy, addresses: GuardedAddresses): Firewall {
  return { entries: withoutGuarded(network, granted, guardedIn(addresses)), ...addresses };
}

function guardedIn({ own, bus }: GuardedAddresses): string[] {
  return [...own, ...bus.flatMap(({ address }) => address ?? [])];
}
