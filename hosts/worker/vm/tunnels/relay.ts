import { messageOf } from '../../../../schemas/errors.js';
import { MIB } from '../../../../schemas/limits.js';
import type { OpenTunnel, TunnelEnding } from '../../../../schemas/records/tunnel.js';
import { decodePacket, FLAG, FRAME, type Packet, ProtocolError } from '../../../../schemas/tunnel/packets.js';
import type { HostEnd } from '../../../../src/bus/tunnels.js';
import type { AttachedTunnel, GuestTunnels } from '../../../guest/channel/guest-tunnels.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import type { CallLog } from './call-log.js';
import { mayChangeVm } from './calls.js';
import { Presence } from './presence.js';
import { type News, Traffic } from './traffic.js';

// Each side keeps about 1 MiB unacknowledged, so only a flood or a repeat reaches these limits. Past them packets are
// dropped, and their sender sends them again.
const MAX_WAITING_BYTES = 2 * MIB;
const MAX_UNANSWERED_BYTES = 4 * MIB;
/** What a packet costs besides its own bytes. */
const OVERHEAD_BYTES = 256;
const DETAIL_CHARACTERS = 200;

export interface RelayDeps extends Pick<ActorServices, 'activity' | 'doorbell'>, BusWith<'tunnels'> {
  vm: string;
  callLog: Pick<CallLog, 'close' | 'fromClient' | 'fromGuest'>;
  onHoldEnded(): void;
}

/**
 * Passes one tunnel's packets between its client and one guest. It runs beside the actor's loop and commits nothing.
 * When the record must change, it rings for the loop.
 */
export class Relay {
  readonly keepsPositions: boolean;
  /** Set when the tunnel must end. */
  ending: TunnelEnding | undefined;
  /** False once the guest has gone, or the tunnel must end. */
  isRelaying = true;
  readonly #client: HostEnd;
  readonly #guest: AttachedTunnel;
  readonly #presence: Presence;
  readonly #traffic: Traffic;
  /** Whether the record counts this tunnel as changing the VM. Until it does, a change waits, with all behind it. */
  #mayChange: boolean;
  #waiting: Buffer[] = [];
  #waitingBytes = 0;
  #unansweredBytes = 0;
  /** The packets that wait for their events to be stored, or for those before them. */
  #unlogged = { bytes: 0, sent: Promise.resolve() };
  /** The tunnel has changed the VM since the latest capture began. */
  #hasChanged = false;
  #wasHeld = false;
  #wasChanging = false;

  constructor(
    private readonly deps: RelayDeps,
    private readonly recorded: OpenTunnel,
    guest: GuestTunnels,
  ) {
    this.keepsPositions = guest.keepsPositions;
    this.#mayChange = recorded.isChanging;
    this.#presence = new Presence(recorded.isHeld || recorded.isChanging);
    this.#traffic = new Traffic(recorded);
    this.#client = deps.bus.tunnels.hostEnd(
      deps.vm,
      recorded.id,
      (packet) => this.#fromClient(packet),
      (denial) => this.end('forbidden', denial.message),
    );
    this.#guest = guest.attach(recorded.id, {
      // A guest may answer before `attach` has returned.
      onPacket: (packet) => queueMicrotask(() => this.#fromGuest(packet)),
      onDropped: (reason) => this.end('dropped', reason),
      onDetached: () => this.#detach(),
    });
    this.#review('none');
  }

  /** The tunnel as the record would have it now. */
  get state(): OpenTunnel {
    const { isHeld } = this.#presence;
    return { ...this.recorded, ...this.#traffic.totals, isHeld, isChanging: this.#mayChange };
  }

  get isHeld(): boolean {
    const presence = this.#presence;
    return this.isRelaying && (presence.isHeld || presence.isExpected || this.#guest.needsMachine);
  }

  /** A call that can change the VM is in progress. */
  get isChanging(): boolean {
    return this.#mayChange && this.#traffic.isChanging(this.#presence.isHeld);
  }

  get hasWaitingChange(): boolean {
    return this.#waiting.length > 0;
  }

  /** Call once the record counts the tunnel as changing. */
  allowChanges(): void {
    this.#mayChange = true;
    this.#waitingBytes = 0;
    for (const bytes of this.#waiting.splice(0)) this.#toGuest(bytes, decodePacket(bytes));
  }

  /** A capture begins. Unless the tunnel is at work, the snapshot will have all its changes, so the next one waits. */
  beforeCapture(): void {
    this.#mayChange = this.isChanging;
    this.#hasChanged = false;
  }

  /** The end of a capture clears `activity`, also of a change that came after the freeze. This puts that back. */
  repeatChange(): void {
    const { activity } = this.deps;
    if (this.#hasChanged && activity.changedAtMs === undefined) activity.changed();
  }

  expectWork(): void {
    this.#presence.expectWork();
    this.#review('none');
  }

  tick(): void {
    if (!this.isRelaying) return;
    this.#presence.tick();
    const { verdict, needsProbe } = this.#presence;
    if (verdict) return this.end(verdict);
    if (needsProbe) void this.hasSubscriber();
    this.#review('none');
  }

  async hasSubscriber(): Promise<boolean> {
    const isSubscribed = await this.#client.hasSubscriber();
    this.#presence.probed(isSubscribed);
    return isSubscribed;
  }

  /** Stops relaying, and has the loop record the end. */
  end(reason: TunnelEnding['reason'], detail?: string): void {
    if (!this.isRelaying) return;
    this.ending = { reason, detail: detail?.slice(0, DETAIL_CHARACTERS).replace(/\p{Cc}/gu, ' ') };
    this.stop();
    this.deps.doorbell.ring();
  }

  /** Stops relaying, and leaves the tunnel in the guest. */
  stop(): void {
    this.isRelaying = false;
    this.#waiting = [];
    this.#client.close();
    this.deps.callLog.close();
  }

  /** Ends the tunnel in the guest, which cancels its calls. */
  drop(): void {
    this.stop();
    this.#guest.drop();
    if (this.isChanging) this.deps.activity.changed();
    this.repeatChange();
    if (this.#wasHeld) this.deps.onHoldEnded();
  }

  #detach(): void {
    if (!this.isRelaying) return;
    this.stop();
    this.deps.bus.tunnels.askToResume(this.deps.vm, this.recorded.id);
  }

  #fromClient(bytes: Uint8Array): void {
    const packet = this.#decode(bytes, 'client');
    if (!packet) return;
    this.#unansweredBytes = 0;
    this.#presence.heard(packet);
    if (!this.#presence.isHeld) this.#traffic.forgetUnknownCalls();
    if (!this.hasWaitingChange && (this.#mayChange || !packet.frames.some(mayChangeVm)))
      return this.#toGuest(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length), packet);
    if (!this.hasWaitingChange) this.deps.doorbell.ring();
    this.#waitingBytes += bytes.length + OVERHEAD_BYTES;
    // The copy does not keep the NATS client's whole buffer in memory.
    if (this.#waitingBytes <= MAX_WAITING_BYTES) this.#waiting.push(Buffer.from(bytes));
    this.#review('none');
  }

  #toGuest(bytes: Buffer, packet: Packet): void {
    if (this.#unlogged.bytes > MAX_WAITING_BYTES) return;
    const { news, fresh } = this.#traffic.fromClient(packet);
    const storeEvents = this.deps.callLog.fromClient(fresh);
    if (storeEvents || this.#unlogged.bytes > 0) this.#sendAfter(storeEvents, Buffer.from(bytes));
    else this.#guest.send(bytes);
    this.#review(news);
  }

  /** No call reaches the guest before its event is on the bus. */
  #sendAfter(storeEvents: (() => Promise<void>) | undefined, bytes: Buffer): void {
    const unlogged = this.#unlogged;
    unlogged.bytes += bytes.length + OVERHEAD_BYTES;
    unlogged.sent = unlogged.sent
      .then(storeEvents)
      .catch((error: unknown) => this.end('forbidden', `A call could not be recorded: ${messageOf(error)}`))
      .then(() => {
        unlogged.bytes -= bytes.length + OVERHEAD_BYTES;
        if (this.isRelaying) this.#guest.send(bytes);
      });
  }

  #fromGuest(bytes: Buffer): void {
    if (this.#unansweredBytes > MAX_UNANSWERED_BYTES) return;
    const packet = this.#decode(bytes, 'guest');
    if (!packet) return;
    this.#unansweredBytes += bytes.length + OVERHEAD_BYTES;
    this.#client.send(bytes);
    this.deps.callLog.fromGuest(packet.frames);
    this.#review(this.#traffic.fromGuest(packet));
  }

  /** Gives undefined if the packet is not to be relayed. */
  #decode(bytes: Uint8Array, side: 'client' | 'guest'): Packet | undefined {
    if (!this.isRelaying) return undefined;
    try {
      const packet = decodePacket(bytes);
      if (packet.flags & FLAG.check || packet.frames.some(({ type }) => type === FRAME.note))
        throw new ProtocolError('a packet has a flag or a frame that only a worker may send');
      return packet;
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      this.end(side === 'client' ? 'malformed' : 'dropped', error.message);
      return undefined;
    }
  }

  /** Tells `activity` what has happened. The loop is woken only if that can bring one of its times forward. */
  #review(news: News): void {
    const { activity, doorbell } = this.deps;
    const { isHeld, isChanging } = this;
    // Only a hold says that there is work, or a busy folder's watch or a WebSocket's pings would keep the VM awake.
    if (news !== 'none' && isHeld) activity.worked();
    if (this.#mayChange && (news === 'change' || (this.#wasChanging && !isChanging))) {
      if (activity.changedAtMs === undefined) doorbell.ring();
      activity.changed();
      this.#hasChanged = true;
    }
    if (this.#wasHeld && !isHeld) this.deps.onHoldEnded();
    this.#wasHeld = isHeld;
    this.#wasChanging = isChanging;
  }
}
