// The client's end of one tunnel. It has the timers, and finds the tunnel again whenever packets may have been lost.
import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import type { TunnelRequest } from '../../../schemas/tunnel/control.js';
import { decodePacket, FLAG, ProtocolError } from '../../../schemas/tunnel/packets.js';
import { durationMs } from '../../../schemas/values/duration.js';
import type { Bus } from '../../bus/bus.js';
import { UnansweredError } from '../../bus/connection/rpc.js';
import type { TunnelEnd } from '../../bus/tunnels.js';
import { TunnelEndpoint } from '../../tunnel/endpoint.js';
import { DEFAULT_WAIT } from '../calls/requests.js';

/** Long waits are counted in ticks, so that the time for which this process was stopped does not count. */
const TICK_MS = 1000;
const UNANSWERED_POLL_TICKS = 3;
const IDLE_POLL_TICKS = 5;
const UNUSED_TICKS = 10;
const PATIENCE_TICKS = durationMs(DEFAULT_WAIT) / TICK_MS;
/** After this much silence the worker may have restarted, so a call first checks that the tunnel still exists. */
const SILENT_MS = 200;
const REQUEST_TIMEOUT_MS = 5000;
const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [10, 500];
/** A worker closes the tunnel of a client that has gone, so a client that leaves does not wait long. */
const CLOSE_WAIT_MS = 1000;

export interface TunnelSetup {
  bus: Bus;
  vm: string;
  principal: string | undefined;
  link: string | undefined;
  traceparent: string | undefined;
  onEnd: () => void;
}

export class Tunnel {
  readonly endpoint = new TunnelEndpoint({
    send: (packet) => {
      // What is held back here is sent again after the next `resume`.
      if (this.#state === 'ready') this.#path.send(packet);
    },
    flags: () => (this.#holds > 0 ? FLAG.hold : 0),
  });
  /** The calls that use the tunnel or wait for it. It is closed a while after the last. */
  calls = 0;
  wasOpened = false;
  failure: Error | undefined;
  readonly #id = randomUUID();
  readonly #path: TunnelEnd;
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref();
  #state: 'seeking' | 'ready' | 'asleep' = 'asleep';
  readonly #waiters: (() => void)[] = [];
  /** Counts the reasons to resume. An answer is out of date if another reason came while it was on its way. */
  #doubts = 0;
  #holds = 0;
  #heardAtMs = 0;
  readonly #ticks = { sincePoll: 0, unanswered: 0, unserved: 0, unused: 0 };

  constructor(private readonly setup: TunnelSetup) {
    const onPacket = (packet: Uint8Array): void => this.#receive(packet);
    this.#path = setup.bus.tunnels.clientEnd(setup.vm, this.#id, onPacket, (denial) => this.#abandon(denial));
  }

  get isReady(): boolean {
    return this.#state === 'ready';
  }

  get isAsleep(): boolean {
    return this.#state === 'asleep';
  }

  /** Wakes the VM and keeps it awake, until `release`. */
  hold(): void {
    this.#holds++;
    this.#ticks.unused = 0;
    if (this.isAsleep) this.resume();
  }

  /** Call this before a new call, which can still move to another tunnel if this one has ended. */
  checkIfSilent(): void {
    // The wall clock is used, because it also runs while this machine is suspended.
    if (this.isReady && Math.abs(Date.now() - this.#heardAtMs) > SILENT_MS) this.resume();
  }

  /** The last release is sent at once, so that a request which follows it finds the VM free. */
  release(): void {
    if (--this.#holds === 0) this.endpoint.flush();
  }

  /** Settles when the search that is in progress has ended, or the tunnel has a `failure`. */
  searched(): Promise<void> {
    return new Promise((resolve) => this.#waiters.push(resolve));
  }

  resume(): void {
    if (this.failure) return;
    this.#doubts++;
    if (this.#state === 'seeking') return;
    this.#state = 'seeking';
    this.#seek().catch((error: unknown) => this.#abandon(toTorporError(error)));
  }

  /** Fails the open calls with `reason`, and tells the VM's host if it can be reached soon. */
  async close(reason: Error): Promise<void> {
    if (this.failure) return;
    this.fail(reason);
    const { bus, vm } = this.setup;
    const deadlineMs = performance.now() + CLOSE_WAIT_MS;
    for (let leftMs = CLOSE_WAIT_MS; leftMs > 0 && bus.isConnected; leftMs = deadlineMs - performance.now()) {
      const asked = bus.tunnels.control(vm).request({ op: 'close', id: this.#id }, Math.ceil(leftMs));
      if ((await asked.catch(() => undefined))?.state !== 'again') return;
      await setTimeout(FIRST_RETRY_MS);
    }
  }

  fail(error: Error): void {
    if (this.failure) return;
    this.failure = error;
    this.#settle('asleep');
    clearInterval(this.#ticker);
    this.#path.close();
    this.setup.onEnd();
    this.endpoint.fail(error);
  }

  #abandon(error: Error): void {
    void this.close(error);
  }

  async #seek(): Promise<void> {
    for (let pauseMs = FIRST_RETRY_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_RETRY_MS)) {
      const doubts = this.#doubts;
      const state = await this.#ask(this.#holds > 0);
      if (this.failure) return;
      if (state === 'closed')
        throw new TorporError('interrupted', `The tunnel to ${this.setup.vm} was closed. Try again.`);
      if (state === 'ready') this.wasOpened = true;
      const isSettled = state === 'ready' || (state === 'asleep' && this.#holds === 0);
      if (isSettled && doubts === this.#doubts) {
        this.#settle(state);
        return;
      }
      // The first repeat needs no pause: its cause is usually a wake that has just ended.
      if (state === 'again' || pauseMs > FIRST_RETRY_MS) await setTimeout(pauseMs, undefined, { ref: false });
    }
  }

  async #ask(wake: boolean): Promise<'ready' | 'again' | 'asleep' | 'closed'> {
    const { bus, vm, principal, link, traceparent } = this.setup;
    // An `open` wakes the VM, so it is not repeated once its calls have given up.
    if (this.failure || (!this.wasOpened && !wake)) return 'asleep';
    if (!bus.isConnected) return 'again';
    const id = this.#id;
    const request: TunnelRequest = this.wasOpened
      ? { op: 'resume', id, wake }
      : { op: 'open', id, principal, link, traceparent };
    try {
      const control = bus.tunnels.control(vm);
      const answer = this.wasOpened
        ? control.request(request, REQUEST_TIMEOUT_MS)
        : control.requestAs(bus.sender, request, REQUEST_TIMEOUT_MS);
      return (await answer).state;
    } catch (error) {
      if (error instanceof UnansweredError || hasCode(error, 'bus_unavailable')) return 'again';
      throw error;
    }
  }

  #settle(state: 'ready' | 'asleep'): void {
    this.#state = state;
    this.#heardAtMs = Date.now();
    this.#ticks.unanswered = 0;
    if (state === 'ready') this.endpoint.resync();
    for (const wake of this.#waiters.splice(0)) wake();
  }

  #receive(bytes: Uint8Array): void {
    try {
      const packet = decodePacket(bytes);
      if (packet.flags & FLAG.check) return this.resume();
      this.#heardAtMs = Date.now();
      this.#ticks.unanswered = this.#ticks.unserved = 0;
      this.endpoint.receive(packet);
    } catch (error) {
      this.#abandon(toTorporError(blameGuest(this.setup.vm, error)));
    }
  }

  #tick(): void {
    const { vm } = this.setup;
    const ticks = this.#ticks;
    ticks.unused = this.calls > 0 ? 0 : ticks.unused + 1;
    ticks.unserved = this.#holds > 0 ? ticks.unserved + 1 : 0;
    if (ticks.unused >= UNUSED_TICKS)
      return this.#abandon(new TorporError('cancelled', 'The tunnel was no longer used.'));
    if (ticks.unserved > PATIENCE_TICKS)
      return this.#abandon(
        new TorporError(
          'no_host',
          `No host has served ${vm} for ${DEFAULT_WAIT}. See "torpor vm show ${vm}".`,
        ),
      );
    if (!this.isReady) return;
    if (ticks.unanswered >= UNANSWERED_POLL_TICKS) return this.resume();
    const isBusy = this.#holds > 0 || this.endpoint.unacknowledgedBytes > 0 || ticks.unanswered > 0;
    if (!isBusy && ++ticks.sincePoll < IDLE_POLL_TICKS) return;
    ticks.sincePoll = 0;
    ticks.unanswered++;
    this.endpoint.flush(FLAG.poll);
  }
}

/** Turns a `ProtocolError` into an error for users. Any other error stays as it is. */
export function blameGuest(vm: string, error: unknown): unknown {
  if (!(error instanceof ProtocolError)) return error;
  const message = `The guest of ${vm} broke the tunnel's protocol: ${error.message}. Try again, or run "torpor vm restore ${vm} --boot".`;
  return new TorporError('machine_failed', message, { cause: error });
}
