import type { Logger } from 'pino';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { entriesOf, type Network } from '../../../schemas/values/network.js';
import type { Bus } from '../../../src/bus/bus.js';
import { Endpoints } from '../../../src/bus/connection/endpoints.js';
import { withoutGuarded } from '../../../src/lifecycle/admission/network-policy.js';
import type { Machine } from '../../drivers/driver.js';
import { readOwnAddresses } from '../../network/firewall/own-addresses.js';
import { networkObstacle } from '../../network/probe.js';
import type { Firewall } from '../../network/firewall/ruleset.js';

const REFRESH_MS = 2000;

type Surroundings = Omit<Firewall, 'entries'>;

interface Policy {
  network: Network;
  /** What the operator or the template set. Only this can open an address of the host or the bus. */
  granted: Network;
}

/** Keeps each machine's network true to its policy, also as the addresses of the host and of the bus change. */
export class Networks {
  readonly #endpoints: Endpoints;
  readonly #closed: AbortSignal;
  readonly #policies = new Map<Machine, Policy & { vm: string; isFailing: boolean }>();

  private constructor(
    /** Why only `none` can be enforced here, if that is so. */
    readonly obstacle: string | undefined,
    bus: Bus,
    private readonly log: Logger,
  ) {
    this.#endpoints = new Endpoints(bus);
    this.#closed = bus.closed;
    this.#refreshLater();
  }

  /** It works until the bus is closed. */
  static async open(bus: Bus, log: Logger): Promise<Networks> {
    return new Networks(await networkObstacle(), bus, log);
  }

  assertEnforceable(network: Network): void {
    if (this.obstacle === undefined || entriesOf(network).length === 0) return;
    const message = `This host cannot enforce a network policy: ${this.obstacle}. Mend that and restart it, or set "network" to "none".`;
    throw new TorporError('unsupported', message);
  }

  /** The addresses of this host and of the bus. */
  async guarded(): Promise<string[]> {
    return guardedIn(await this.#look());
  }

  /** Returns once the policy holds. If it fails, the one before stays. */
  async apply(vm: string, machine: Machine, network: Network, granted = network): Promise<void> {
    this.assertEnforceable(network);
    const before = this.#policies.get(machine);
    this.keep(vm, machine, network, granted);
    try {
      await machine.setNetwork(firewallOf({ network, granted }, await this.#look()));
    } catch (error) {
      if (before && this.#policies.has(machine)) this.#policies.set(machine, before);
      throw error;
    }
  }

  /** For an adopted machine, which has the policy already. */
  keep(vm: string, machine: Machine, network: Network, granted = network): void {
    if (!this.#policies.has(machine)) void machine.exited.then(() => this.#policies.delete(machine));
    this.#policies.set(machine, { vm, network, granted, isFailing: false });
  }

  async #look(): Promise<Surroundings> {
    const [own, bus] = await Promise.all([readOwnAddresses(), this.#endpoints.list()]);
    return { own, bus };
  }

  #refreshLater(): void {
    setTimeout(() => {
      if (this.#closed.aborted) return;
      this.#refresh()
        .catch((error: unknown) => {
          this.log.warn({ err: error }, "The host's addresses could not be read. The VMs keep their rules.");
        })
        .finally(() => {
          this.#refreshLater();
        });
    }, REFRESH_MS).unref();
  }

  async #refresh(): Promise<void> {
    if (this.#policies.size === 0) return;
    const surroundings = await this.#look();
    for (const [machine, policy] of this.#policies) {
      if (this.#closed.aborted) return;
      try {
        await machine.setNetwork(firewallOf(policy, surroundings));
        policy.isFailing = false;
      } catch (error) {
        if (!policy.isFailing && this.#policies.has(machine) && !hasCode(error, 'ENOENT'))
          this.log.warn(
            { err: error, vm: policy.vm },
            "The VM's network could not be renewed, and will be tried again.",
          );
        policy.isFailing = true;
      }
    }
  }
}

/** An address that a token named on one host may be the own address of the VM's next host. */
function firewallOf({ network, granted }: Policy, surroundings: Surroundings): Firewall {
  return { entries: withoutGuarded(network, granted, guardedIn(surroundings)), ...surroundings };
}

function guardedIn({ own, bus }: Surroundings): string[] {
  return [...own, ...bus.flatMap(({ address }) => address ?? [])];
}
