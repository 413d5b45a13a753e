// The bus's part of a tunnel: JSON requests, and binary packets that no stream stores. docs/tunnels.md has the protocol.
import { errors } from '@nats-io/transport-node';
import { z } from 'zod';
import type { TorporError } from '../../schemas/errors.js';
import { parse } from '../../schemas/parsing/parse.js';
import { AttributedRequest, TunnelRequest, TunnelResponse } from '../../schemas/tunnel/control.js';
import { encodePacket, FLAG } from '../../schemas/tunnel/packets.js';
import { Name } from '../../schemas/values/names.js';
import type { Connection } from './connection/connection.js';
import { asDenial } from './connection/refusals.js';
import { Endpoint, type StopServing } from './connection/rpc.js';
import type { Senders } from './senders/senders.js';
import { PREFIX, subjects } from './streams/subjects.js';

/** The NATS client buffers without a limit, so packets are dropped while the server has not confirmed this much. */
const MAX_UNCONFIRMED_BYTES = 32 * 1024 * 1024;
const CONFIRM_AFTER_BYTES = 1024 * 1024;
/** What a packet costs in the buffer besides its own bytes. */
const OVERHEAD_BYTES = 256;
const PROBE_TIMEOUT_MS = 1000;

const Forwarded = z.object({ vm: Name, request: AttributedRequest });

export interface TunnelEnd {
  /** Never throws. The packet is dropped if the bus is away or far behind, or if the host's lease has run out. */
  send(packet: Uint8Array): void;
  close(): void;
}

export interface HostEnd extends TunnelEnd {
  /** False only if the bus says that nobody listens for this tunnel's packets. */
  hasSubscriber(): Promise<boolean>;
}

type OnPacket = (packet: Uint8Array) => void;

export class Tunnels {
  #unconfirmedBytes = 0;
  #isConfirming = false;

  constructor(
    private readonly bus: Connection,
    private readonly senders: Senders,
  ) {}

  /** Opens, resumes and closes the tunnels of one VM. Any host answers. */
  control(vm: string): Endpoint<TunnelRequest, TunnelResponse> {
    return new Endpoint(this.bus, subjects.tunnelControl(vm), TunnelRequest, TunnelResponse);
  }

  /** Answers `control` for every VM, in turn with the other hosts. */
  serveControl(handle: (vm: string, request: AttributedRequest) => Promise<TunnelResponse>): StopServing {
    const endpoint = new Endpoint(this.bus, subjects.tunnelControl(undefined), TunnelRequest, TunnelResponse);
    return endpoint.serve(async (request, received) => {
      const vm = parse(Name, received.subject.slice(PREFIX.tunnelControl.length), 'name');
      if (request.op !== 'open') return handle(vm, request);
      return handle(vm, { ...request, sender: (await this.senders.of(received)).sender });
    });
  }

  /** Passes a request on to the host that owns its VM, or that has the VM's snapshot. */
  forward(host: string): Endpoint<z.infer<typeof Forwarded>, TunnelResponse> {
    return new Endpoint(this.bus, subjects.tunnelForward(host), Forwarded, TunnelResponse);
  }

  /** `onDenied` gets a `forbidden` error if the bus's permissions refuse the subscription or a packet. */
  clientEnd(vm: string, id: string, onPacket: OnPacket, onDenied: (error: TorporError) => void): TunnelEnd {
    return this.#open(subjects.tunnelOut(vm, id), subjects.tunnelIn(vm, id), onPacket, onDenied);
  }

  hostEnd(vm: string, id: string, onPacket: OnPacket, onDenied: (error: TorporError) => void): HostEnd {
    const subject = subjects.tunnelOut(vm, id);
    return {
      ...this.#open(subjects.tunnelIn(vm, id), subject, onPacket, onDenied),
      hasSubscriber: () =>
        this.bus.nc.request(subject, undefined, { timeout: PROBE_TIMEOUT_MS }).then(
          () => true,
          (error: unknown) => !(error instanceof errors.RequestError && error.isNoResponders()),
        ),
    };
  }

  /** Sends a tunnel's client a `check` packet. */
  askToResume(vm: string, id: string): void {
    this.#publish(subjects.tunnelOut(vm, id), encodePacket({ flags: FLAG.check, ack: 0, first: 0 }));
  }

  #open(from: string, to: string, onPacket: OnPacket, onDenied: (error: TorporError) => void): TunnelEnd {
    const { bus } = this;
    bus.closed.throwIfAborted();
    const subscription = bus.nc.subscribe(from, {
      callback: (error, message) => {
        const denial = error && asDenial(error);
        if (denial) onDenied(denial);
        // A message with a reply subject is a probe from `hasSubscriber`.
        else if (!error && !message.reply && bus.isUsable) onPacket(message.data);
      },
    });
    const hearDenial = (subject: string, denial: TorporError): void => {
      if (subject === to) onDenied(denial);
    };
    bus.on('denied', hearDenial);
    return {
      send: (packet) => this.#publish(to, packet),
      close() {
        bus.off('denied', hearDenial);
        subscription.unsubscribe();
      },
    };
  }

  #publish(subject: string, packet: Uint8Array): void {
    const { bus } = this;
    if (!bus.isUsable || bus.nc.isClosed() || this.#unconfirmedBytes > MAX_UNCONFIRMED_BYTES) return;
    bus.nc.publish(subject, packet);
    this.#unconfirmedBytes += packet.length + OVERHEAD_BYTES;
    if (!this.#isConfirming) void this.#confirm();
  }

  async #confirm(): Promise<void> {
    this.#isConfirming = true;
    while (this.#unconfirmedBytes >= CONFIRM_AFTER_BYTES) {
      const bytes = this.#unconfirmedBytes;
      // A flush fails when the connection is lost, which empties the buffer too.
      await this.bus.nc.flush().catch(() => undefined);
      this.#unconfirmedBytes -= bytes;
    }
    this.#isConfirming = false;
  }
}
