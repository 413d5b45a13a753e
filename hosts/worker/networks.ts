import type { Logger } from 'pino';
import { hasCode, TorporError } from '../../schemas/errors.js';
import { entriesOf, type Network } from '../../schemas/network.js';
import type { Bus } from '../../src/bus/bus.js';
import { Endpoints } from '../../src/bus/endpoints.js';
import type { Machine } from '../drivers/driver.js';
import { readOwnAddresses } from '../drivers/network/own-addresses.js';
import { networkObstacle } from '../drivers/network/probe.js';
import type { Firewall } from '../drivers/network/ruleset.js';

const REFRESH_MS = 2000;

type Surroundings = Omit<Firewall, 'entries'>;

/** Keeps each machine's network true to its policy, also as the addresses of the host and of the bus change. */
export class Networks {
  /** Why only `none` can be enforced here, if that is so. */
  readonly obstacle: string | undefined;
  readonly #endpoints: Endpoints;
  readonly #log: Logger;
  readonly #closed: AbortSignal;
  readonly #policies = new Map<Machine, { vm: string; network: Network; isFailing: boolean }>();

  private constructor(obstacle: string | undefined, bus: Bus, log: Logger) {
    this.obstacle = obstacle;
    this.#endpoints = new Endpoints(bus);
    this.#log = log;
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

  /** Returns once the policy holds. If it fails, the one before stays. */
  async apply(vm: string, machine: Machine, network: Network): Promise<void> {
    this.assertEnforceable(network);
    const before = this.#policies.get(machine);
    this.keep(vm, machine, network);
    try {
      const surroundings = await this.#look();
      await machine.setNetwork({ entries: entriesOf(network), ...surroundings });
    } catch (error) {
      if (before && this.#policies.has(machine)) this.#policies.set(machine, before);
      throw error;
    }
  }

  /** For an adopted machine, which has the policy already. */
  keep(vm: string, machine: Machine, network: Network): void {
    if (!this.#policies.has(machine)) void machine.exited.then(() => this.#policies.delete(machine));
    this.#policies.set(machine, { vm, network, isFailing: false });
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
          this.#log.warn({ err: error }, "The host's addresses could not be read. The VMs keep their rules.");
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
        await machine.setNetwork({ entries: entriesOf(policy.network), ...surroundings });
        policy.isFailing = false;
      } catch (error) {
        if (!policy.isFailing && this.#policies.has(machine) && !hasCode(error, 'ENOENT'))
          this.#log.warn(
            { err: error, vm: policy.vm },
            "The VM's network could not be renewed, and will be tried again.",
          );
        policy.isFailing = true;
      }
    }
  }
}
