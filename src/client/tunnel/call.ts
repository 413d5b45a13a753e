// One call to a guest: a stream of the VM's tunnel, with the options that every request of the SDK takes.
import { setMaxListeners } from 'node:events';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Fields, FieldsInput } from '../../../schemas/tunnel/fields.js';
import { failureIn } from '../../../schemas/tunnel/results.js';
import { durationMs, PositiveDuration, setLongTimeout } from '../../../schemas/values/duration.js';
import type { StreamEvent, TunnelStream } from '../../tunnel/stream.js';
import type { RequestOptions } from '../calls/options.js';
import { explainDelay } from '../calls/requests.js';
import type { VmContext } from '../calls/vm-context.js';
import { tunnelFor } from './pool.js';
import { blameGuest, type Tunnel } from './tunnel.js';
import { takeTurn } from './turns.js';

/** A cancelled call settles once the guest has ended it, or after this long. */
const CANCEL_WAIT_MS = 3000;
/** How many tunnels a call tries, if each turns out to have ended before the call was sent. */
const MAX_TUNNELS = 3;

export interface CallOptions extends Omit<RequestOptions, 'id'> {
  /** With false, the call keeps the VM awake only until its first event. */
  holds?: boolean | undefined;
  /** How much the guest may send that has not been read. The default is 1 MiB. */
  windowBytes?: number | undefined;
}

/** Wakes the VM if need be, and starts a call. The signal and the end of `wait` cancel it. */
export async function openCall(
  context: VmContext,
  request: FieldsInput,
  options: CallOptions = {},
): Promise<Call> {
  const call = new Call(context, options);
  await Promise.race([call.start(request), call.result]);
  return call;
}

export class Call {
  /** The fields of the guest's `close`. It settles even while earlier events are unread. */
  readonly result: Promise<Fields>;
  readonly #context: VmContext;
  readonly #options: CallOptions;
  readonly #cleanUps: (() => void)[] = [];
  #settle!: { resolve(fields: Fields): void; reject(error: unknown): void };
  #tunnel: Tunnel | undefined;
  #stream: TunnelStream | undefined;
  #cancelled: { reason: unknown } | undefined;
  #isHolding = false;
  #hasEnded = false;

  /** Use `openCall`. */
  constructor(context: VmContext, options: CallOptions) {
    this.#context = context;
    this.#options = options;
    const wait = options.wait === undefined ? 'never' : parse(PositiveDuration, options.wait, 'wait');
    const signals = [context.signal, options.signal].filter((signal) => signal !== undefined);
    for (const signal of signals) signal.throwIfAborted();
    this.result = new Promise((resolve, reject) => (this.#settle = { resolve, reject }));
    this.result.catch(() => undefined);
    for (const signal of signals) {
      const cancel = (): void => this.cancel(signal.reason);
      // Any number of calls may share one signal.
      setMaxListeners(0, signal);
      signal.addEventListener('abort', cancel);
      this.#cleanUps.push(() => signal.removeEventListener('abort', cancel));
    }
    if (wait === 'never') return;
    const timeOut = (): void => void this.#timeOut(wait);
    this.#cleanUps.push(setLongTimeout(durationMs(wait), timeOut, { keepsProcess: false }));
  }

  get isVmAsleep(): boolean {
    return this.#tunnel?.isAsleep ?? false;
  }

  get isCancelled(): boolean {
    return this.#cancelled !== undefined;
  }

  /** For `openCall`. */
  async start(request: FieldsInput): Promise<void> {
    try {
      const tunnel = await this.#reach(request.op);
      this.#throwIfCancelled();
      this.#stream = tunnel.endpoint.open(request, this.#options.windowBytes);
    } catch (error) {
      this.#fail(error);
      throw error;
    }
    this.#stream.closed.then((fields) => this.#finish(fields)).catch((error: unknown) => this.#fail(error));
  }

  /** Await each write before the next. Returns false if the call has ended, and `result` then says how. */
  async write(data: Uint8Array): Promise<boolean> {
    return (await this.#stream?.write(data)) ?? false;
  }

  /** Says that there is no more data. */
  end(): void {
    this.#stream?.end();
  }

  control(fields: FieldsInput): void {
    this.#stream?.send('control', fields);
  }

  /** Settles once the guest has all that was sent so far, or the call has ended. */
  async delivered(): Promise<void> {
    await Promise.race([this.#tunnel?.endpoint.acknowledged(), this.result.catch(() => undefined)]);
  }

  /** Whether the call is work, which wakes the VM and keeps it awake. */
  setHold(isHolding: boolean): void {
    if (this.#hasEnded || isHolding === this.#isHolding) return;
    this.#isHolding = isHolding;
    if (isHolding) this.#tunnel?.hold();
    else this.#tunnel?.release();
  }

  /** Ends the call in the guest, and drops its unread events. It wakes nothing. */
  cancel(reason: unknown = new TorporError('cancelled', 'The call was cancelled.')): void {
    if (this.#cancelled) return;
    this.#cancelled = { reason };
    this.#stream?.close();
    if (this.#hasEnded) return;
    if (!this.#stream || !this.#isHolding) return this.#fail(reason);
    const timer = setTimeout(() => this.#fail(reason), CANCEL_WAIT_MS).unref();
    this.#cleanUps.push(() => clearTimeout(timer));
  }

  /** Turns a `ProtocolError` from reading the guest's answers into `machine_failed`. */
  guard(error: unknown): unknown {
    return blameGuest(this.#context.name, error);
  }

  /** Throws the call's failure after the last event. To leave the loop early cancels the call. */
  async *[Symbol.asyncIterator](): AsyncGenerator<StreamEvent, void> {
    let isFirst = true;
    try {
      for await (const event of this.#stream ?? []) {
        if (isFirst && this.#options.holds === false) this.setHold(false);
        isFirst = false;
        yield event;
      }
      await this.result;
      this.#throwIfCancelled();
    } finally {
      if (!this.#hasEnded) {
        this.cancel();
        await this.result.catch(() => undefined);
      }
    }
  }

  /** Nothing of the call has been sent yet, so a tunnel that has ended is replaced without a word. */
  async #reach(op: unknown): Promise<Tunnel> {
    const { bus } = this.#context;
    // This waits for the bus as long as any other request does.
    if (!bus.isConnected) await bus.call(() => Promise.resolve());
    for (let tries = 1; ; tries++) {
      this.#throwIfCancelled();
      const tunnel = tunnelFor(this.#context, this.#options.traceparent);
      this.#use(tunnel);
      await takeTurn(tunnel, op, this.result);
      while (!tunnel.isReady && !tunnel.failure && !this.#hasEnded) await tunnel.searched();
      const { failure, wasOpened } = tunnel;
      if (!failure) return tunnel;
      const hasEnded = hasCode(failure, 'interrupted') || (wasOpened && hasCode(failure, 'deleted'));
      if (!hasEnded || tries === MAX_TUNNELS) throw failure;
    }
  }

  #use(tunnel: Tunnel | undefined): void {
    this.setHold(false);
    if (this.#tunnel) this.#tunnel.calls--;
    this.#tunnel = tunnel;
    if (!tunnel) return;
    tunnel.calls++;
    this.setHold(true);
    tunnel.checkIfSilent();
  }

  async #timeOut(wait: string): Promise<void> {
    const { bus, name } = this.#context;
    const message = this.#stream
      ? 'The command did not end within the wait, and was told to stop. Wait longer.'
      : `${name} did not answer within ${wait}. ${await explainDelay(bus, { kind: 'result', name })}`;
    if (!this.#hasEnded) this.cancel(new TorporError('timeout', message));
  }

  #throwIfCancelled(): void {
    if (this.#cancelled) throw this.#cancelled.reason;
  }

  #finish(fields: Fields): void {
    this.#throwIfCancelled();
    const failure = failureIn(this.#context.name, fields);
    if (failure) throw failure;
    this.#leave();
    this.#settle.resolve(fields);
  }

  #fail(error: unknown): void {
    this.#leave();
    this.#settle.reject(this.#cancelled ? this.#cancelled.reason : this.guard(error));
  }

  #leave(): void {
    this.#use(undefined);
    this.#hasEnded = true;
    for (const cleanUp of this.#cleanUps.splice(0)) cleanUp();
  }
}
