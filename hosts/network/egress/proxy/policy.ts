// Decides where a guest's connection may go, and which secrets belong to it.
import { covers, isHostName, portsOf, WEB_PORTS } from '../../../../schemas/values/host-names.js';
import { STAND_IN_ADDRESS } from '../../addresses.js';
import type { AddressRule, BoundSecret, ProxySettings } from '../control.js';
import { Refused } from './refusals.js';

/** What a guest has asked for. */
export interface Target {
  /** The TLS name or `Host`, in the form that `hostNameOf` gives. */
  name: string | undefined;
  /** The address that the guest connected to. */
  address: string;
  port: number;
}

/** Returns undefined for an address, and for anything else that is not a host name. */
export function hostNameOf(text: string | undefined): string | undefined {
  const name = text?.toLowerCase().replace(/\.$/, '');
  return name !== undefined && isHostName(name) ? name : undefined;
}

export class Policy {
  #settings: ProxySettings = {
    names: [],
    hasDns: false,
    rules: [],
    rulesForNames: [],
    secrets: [],
    keep: [],
  };

  constructor(private readonly resolve: (name: string) => Promise<string[]>) {}

  replace(settings: ProxySettings): void {
    const kept = this.#settings.secrets.filter(({ name }) => settings.keep.includes(name));
    const given = settings.secrets.map((secret) => {
      const before = this.#settings.secrets.find(({ name }) => name === secret.name);
      return { ...secret, formerValue: before?.value === secret.value ? before.formerValue : before?.value };
    });
    this.#settings = { ...settings, secrets: [...given, ...kept] };
  }

  get boundPorts(): number[] {
    return [...new Set(this.#settings.secrets.flatMap(({ hosts }) => hosts.map(({ port }) => port)))];
  }

  /** The ports on which the firewall may send connections to the proxy. */
  get ports(): number[] {
    return [...new Set([...WEB_PORTS, ...this.#settings.names.flatMap(portsOf), ...this.boundPorts])];
  }

  /** As in a certificate, a `*` in a secret's hosts stands for one label. */
  secretsFor({ name, port }: Target): BoundSecret[] {
    const forms = name === undefined ? [] : [name, name.replace(/^[^.]+/, '*')];
    return this.#settings.secrets.filter(
      ({ hosts, expiresAtMs }) =>
        (expiresAtMs ?? Infinity) > Date.now() &&
        hosts.some((bound) => bound.port === port && forms.includes(bound.host)),
    );
  }

  /** Whether the guest may reach what it connected to, whatever name it gives. */
  opensAddress({ address, port }: Pick<Target, 'address' | 'port'>): boolean {
    return opens(this.#settings.rules, address, port);
  }

  /** Whether a connection for `target` may lead to `address`. */
  allows(target: Target, address: string): boolean {
    const { rules, rulesForNames } = this.#settings;
    return opens(this.#hasName(target) ? rulesForNames : rules, address, target.port);
  }

  /** Returns the addresses to try, all of them checked. A name that is not allowed is never looked up. */
  async route(target: Target, { isBound }: { isBound: boolean }): Promise<string[]> {
    const { name, address } = target;
    const isOpen = this.opensAddress(target);
    if (isOpen && !isBound) return [address];
    // A guest may still have the stand-in address from before its policy was widened.
    const needsAddress = isBound || address === STAND_IN_ADDRESS;
    if (name === undefined) throw new Refused('unnamed');
    if (!this.#hasName(target) && !(this.#settings.hasDns && needsAddress)) {
      if (isOpen) return [address];
      throw new Refused('name');
    }
    const addresses = (await this.resolve(name)).filter((found) => this.allows(target, found));
    if (addresses.length === 0) throw new Refused('address');
    return addresses;
  }

  /**
   * Answers a look-up that `mayLookUp` allows. A name under a wildcard is not looked up, because the guest chooses its
   * labels. It gets the stand-in address, as does a name whose addresses are all closed.
   */
  async lookUp(name: string): Promise<string[]> {
    const { names, rulesForNames } = this.#settings;
    const ports = names.filter(({ host }) => host === name).flatMap(portsOf);
    const found = ports.length > 0 ? await this.resolve(name) : [];
    const open = found.filter((address) => ports.some((port) => opens(rulesForNames, address, port)));
    return open.length > 0 ? open : [STAND_IN_ADDRESS];
  }

  mayLookUp(name: string): boolean {
    return this.#settings.names.some((pattern) => covers(pattern, name));
  }

  #hasName({ name, port }: Target): boolean {
    const { names } = this.#settings;
    return name !== undefined && names.some((each) => covers(each, name) && portsOf(each).includes(port));
  }
}

function opens(rules: AddressRule[], address: string, port: number): boolean {
  const number = address.split('.').reduce((sum, part) => sum * 256 + Number(part), 0);
  const rule = rules.find(
    (each) => each.first <= number && number <= each.last && (each.port ?? port) === port,
  );
  return rule?.isOpen ?? false;
}
