// The proxy's connections to the outside. Each goes to an address that the policy has checked, and ends when the policy
// no longer allows it.
import type { LookupFunction, Socket, TcpNetConnectOpts } from 'node:net';
import type { BoundSecret } from '../control.js';
import type { Policy, Target } from './policy.js';
import type { Refusals } from './refusals.js';

const CONNECT_TIMEOUT_MS = 30_000;
/** How long one of several addresses may take before the next is tried. */
const ATTEMPT_MS = 2000;

export interface ProxyDeps {
  policy: Policy;
  upstreams: Upstreams;
  refusals: Refusals;
}

/** What a connection to the outside is used for. */
export interface Use {
  target: Target;
  addresses: string[];
  /** The secrets that were sent on it. */
  secrets: BoundSecret[];
  /** The proxy does not read it, so it must end if its name gets a secret. The client's next one is decrypted. */
  isPassedOn?: boolean;
}

/** The options that make Node connect to the checked addresses, and look nothing up again. */
export function connectOptions({ target, addresses }: Use): TcpNetConnectOpts & { host: string } {
  const all = addresses.map((address) => ({ address, family: 4 }));
  const lookup: LookupFunction = (_name, _options, done) => process.nextTick(done, null, all);
  return {
    host: target.name ?? target.address,
    port: target.port,
    lookup,
    autoSelectFamily: true,
    autoSelectFamilyAttemptTimeout: ATTEMPT_MS,
    noDelay: true,
  };
}

export class Upstreams {
  readonly #open = new Map<Socket, Use>();

  constructor(private readonly policy: Policy) {}

  /** Call it for a new socket, and again each time that the socket is used for another request. */
  track(socket: Socket, use: Use): void {
    if (!this.#open.has(socket)) {
      const timer = setTimeout(() => socket.destroy(new Error('no answer in time')), CONNECT_TIMEOUT_MS);
      socket.once('encrypted' in socket ? 'secureConnect' : 'connect', () => clearTimeout(timer));
      socket.once('close', () => {
        clearTimeout(timer);
        this.#open.delete(socket);
      });
    }
    this.#open.set(socket, use);
    if (!this.#isAllowed(socket, use)) socket.destroy(new Error('the policy has changed'));
  }

  endForbidden(): void {
    for (const [socket, use] of this.#open)
      if (!this.#isAllowed(socket, use)) socket.destroy(new Error('the policy has changed'));
  }

  #isAllowed(socket: Socket, { target, addresses, secrets, isPassedOn }: Use): boolean {
    const reached =
      socket.connecting || socket.remoteAddress === undefined ? addresses : [socket.remoteAddress];
    const bound = this.policy.secretsFor(target).map(({ name }) => name);
    return (
      reached.every((address) => this.policy.allows(target, address)) &&
      (isPassedOn ? bound.length === 0 : secrets.every(({ name }) => bound.includes(name)))
    );
  }
}
