import type { OpenTunnel } from '../../../../schemas/records/tunnel.js';
import { distance, FRAME, type Frame, type Packet } from '../../../../schemas/tunnel/packets.js';
import { EFFECTS, isRequest, mayChangeVm, opOf } from './calls.js';

/** A guest has no more open streams than this, so only a client that floods gets past it. */
const MAX_STREAMS = 4096;

/** What the frames of a packet mean for the VM. */
export type News = 'none' | 'work' | 'change';

/** Follows the frames that are relayed: counts each once, and knows which calls can still change the VM. */
export class Traffic {
  readonly #counts: OpenTunnel['counts'];
  readonly #uncounted: OpenTunnel['uncounted'];
  readonly #open = { works: new Set<number>(), carries: new Set<number>() };
  #lastStream = 0;
  /** The number after the latest frame that may change the VM, until the guest has acknowledged it. */
  #changesEnd: number | undefined;
  /** Calls that were opened under an earlier machine or worker may still be at work. */
  #hasUnknownCalls: boolean;

  constructor({ counts, uncounted, isChanging }: OpenTunnel) {
    this.#counts = { ...counts, calls: { ...counts.calls } };
    this.#uncounted = { ...uncounted };
    this.#hasUnknownCalls = isChanging;
  }

  get totals(): Pick<OpenTunnel, 'counts' | 'uncounted'> {
    return {
      counts: { ...this.#counts, calls: { ...this.#counts.calls } },
      uncounted: { ...this.#uncounted },
    };
  }

  /** A call's end is seen here before its client sees it. Only the client knows whether a connection is at work. */
  isChanging(isHeld: boolean): boolean {
    if (this.#open.works.size > 0 || this.#changesEnd !== undefined) return true;
    return isHeld && (this.#open.carries.size > 0 || this.#hasUnknownCalls);
  }

  /** The client has no work in progress. */
  forgetUnknownCalls(): void {
    this.#hasUnknownCalls = false;
  }

  /** `fresh` has the frames that have not been seen before. */
  fromClient(packet: Packet): { news: News; fresh: Frame[] } {
    this.#skipTo('guest', packet.ack);
    const fresh = this.#takeFresh('client', packet);
    const end = (packet.first + packet.frames.length) >>> 0;
    if (packet.frames.some(mayChangeVm) && distance(end, this.#changesEnd ?? end) >= 0)
      this.#changesEnd = end;
    for (const frame of fresh) {
      this.#counts.bytesIn += frame.payload.length;
      if (isRequest(frame) && frame.stream > this.#lastStream) this.#noteCall(frame);
    }
    if (fresh.some(({ type }) => type === FRAME.data || type === FRAME.control))
      return { news: 'change', fresh };
    return { news: fresh.some(({ type }) => type !== FRAME.window) ? 'work' : 'none', fresh };
  }

  fromGuest(packet: Packet): News {
    if (this.#skipTo('client', packet.ack)) this.#hasUnknownCalls = true;
    if (distance(packet.ack, this.#changesEnd ?? packet.ack) >= 0) this.#changesEnd = undefined;
    const fresh = this.#takeFresh('guest', packet);
    for (const { payload } of fresh) this.#counts.bytesOut += payload.length;
    let news: News = fresh.length > 0 ? 'work' : 'none';
    for (const { type, stream } of packet.frames) {
      if (type !== FRAME.close) continue;
      if (this.#open.works.delete(stream) || this.#open.carries.delete(stream)) news = 'change';
    }
    return news;
  }

  #noteCall(frame: Frame): void {
    const op = opOf(frame);
    const effect = EFFECTS[op];
    this.#lastStream = frame.stream;
    this.#counts.calls[op] = (this.#counts.calls[op] ?? 0) + 1;
    if (effect === 'reads') return;
    if (this.#open[effect].size < MAX_STREAMS) this.#open[effect].add(frame.stream);
    else this.#hasUnknownCalls = true;
  }

  /** Like the receiver, takes nothing from behind a gap, as those frames will come again. */
  #takeFresh(side: 'client' | 'guest', { first, frames }: Packet): Frame[] {
    const seen = distance(this.#uncounted[side], first);
    const fresh = seen < 0 ? [] : frames.slice(seen);
    this.#uncounted[side] = (this.#uncounted[side] + fresh.length) >>> 0;
    return fresh;
  }

  /** Passes over frames that a worker relayed and then died, and says whether there were any. */
  #skipTo(side: 'client' | 'guest', ack: number): boolean {
    const isBehind = distance(ack, this.#uncounted[side]) > 0;
    if (isBehind) this.#uncounted[side] = ack;
    return isBehind;
  }
}
