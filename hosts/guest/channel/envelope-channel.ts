import type { Duplex } from 'node:stream';
import { isDeepStrictEqual } from 'node:util';
import type { Params } from '../../../schemas/guest/protocol.js';
import { encodeDefaults } from './defaults.js';
import { keyOf, KIND } from './envelopes.js';
import type { HostState } from './execs/silence.js';
import { execKeyOf, StreamExecs } from './execs/stream-execs.js';
import type { GuestChannel, Kept } from './guest-channel.js';
import { Multiplexer } from './multiplexer.js';
import { RelayedTunnels } from './relayed-tunnels.js';
import { SupervisorLink } from './supervisor/link.js';

export interface ChannelHost extends HostState {
  /** Encrypts the secrets that the guest keeps for the worker to redact. */
  redactionKey?: Buffer | undefined;
}

/** The channel in guest protocol 2, which the guest's PID 1 serves. */
export class EnvelopeChannel implements GuestChannel {
  readonly link: SupervisorLink;
  readonly execs: StreamExecs;
  readonly tunnels: RelayedTunnels;
  readonly #multiplexer: Multiplexer;
  #sentDefaults: Buffer[] = [];

  constructor(onBroken: (reason: string) => void, host: ChannelHost) {
    this.link = new SupervisorLink(onBroken, () => this.#multiplexer.sendWaiting(), host.redactionKey);
    this.#multiplexer = new Multiplexer({ isFrozen: () => !this.link.isOpen, onBroken });
    this.execs = new StreamExecs(this.#multiplexer, host);
    this.tunnels = new RelayedTunnels(this.#multiplexer);
  }

  attach(socket: Duplex, adopted?: Kept): void {
    this.link.attach(this.#multiplexer.connect(socket, adopted !== undefined));
    if (adopted) this.#keep(keysOf(adopted));
    this.#multiplexer.sendWaiting();
  }

  announce({ keepTunnels, ...params }: Params<'announce'> & Kept, timeoutMs?: number): Promise<void> {
    this.#keep(params.filesOnly ? [] : keysOf({ keepExecs: params.keepExecs, keepTunnels }));
    if (params.filesOnly) this.#multiplexer.send(KIND.clear);
    return this.link.announce(params, timeoutMs);
  }

  thaw(params: Params<'thaw'>): Promise<void> {
    const defaults = encodeDefaults(params);
    if (!isDeepStrictEqual(defaults, this.#sentDefaults))
      for (const payload of defaults) this.#multiplexer.send(KIND.defaults, payload);
    this.#sentDefaults = defaults;
    return this.link.thaw(params);
  }

  close(reason: string): void {
    this.#multiplexer.close(this.link.close(reason));
  }

  /** What this worker is using stays too, or it would wait for an answer for ever. */
  #keep(keys: string[]): void {
    const kept = new Set([...keys, ...this.#multiplexer.keys]);
    this.#multiplexer.send(KIND.keep, Buffer.from([...kept].join(''), 'hex'));
  }
}

function keysOf({ keepExecs, keepTunnels }: Kept): string[] {
  return [...keepExecs.map(execKeyOf), ...keepTunnels.map(keyOf)];
}
