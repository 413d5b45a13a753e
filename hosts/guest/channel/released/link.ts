import { randomBytes } from 'node:crypto';
import type { Duplex } from 'node:stream';
import { z } from 'zod';
import { TorporError } from '../../../../schemas/errors.js';
import { type CallResult, CALLS, type Method, type Params } from '../../../../schemas/guest/protocol.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { setLongTimeout } from '../../../../schemas/values/duration.js';
import {
  CHANNEL_CLOSED,
  CONTROL_TIMEOUT_MS,
  type GuestLink,
  noAnswer,
  type Request,
  stopped,
} from '../guest-link.js';
import { encodeFrame, FrameReader, MAX_FRAME_BYTES } from './framing.js';

/** A stream that was cut leaves a few frames that answer no call. More than this means that the guest is broken. */
const MAX_STRAY_FRAMES = 200;
const MAX_STRAY_BYTES = 4 * MAX_FRAME_BYTES;

const AnswerFrame = z.object({
  id: z.string(),
  result: z.unknown().optional(),
  error: z.string().max(LIMITS.errorCharacters).optional(),
});

interface PendingCall {
  frame: string;
  /** A control call has a time-out, is sent even while the guest is frozen, and is not sent again at a thaw. */
  isControl: boolean;
  resolve(result: unknown): void;
  reject(error: Error): void;
}

/** The link in guest protocol 1, whose supervisor runs in the guest. Nothing that it sends is trusted. */
export class ReleasedLink implements GuestLink {
  /** Keeps answers meant for an earlier worker, or for the parent of a fork, from matching our calls. */
  readonly #idPrefix = randomBytes(6).toString('hex');
  readonly #pending = new Map<string, PendingCall>();
  #callCount = 0;
  #strayFrames = 0;
  /** The bytes received since the latest valid answer. */
  #strayBytes = 0;
  #socket: Duplex | undefined;
  #frozen = true;
  #closedError: TorporError | undefined;

  constructor(private readonly onBroken: (reason: string) => void) {}

  attach(socket: Duplex): void {
    this.#strayFrames = this.#strayBytes = 0;
    if (socket === this.#socket) return;
    const previous = this.#socket;
    this.#socket = socket;
    previous?.destroy();
    const reader = new FrameReader();
    socket.on('data', (data: Buffer) => {
      this.#strayBytes += data.length;
      for (const frame of reader.push(data)) if (!this.#closedError) this.#receive(frame);
      if (this.#strayBytes > MAX_STRAY_BYTES) this.#closeAsBroken('it sent garbage on its channel');
    });
    socket.on('error', () => socket.destroy());
    socket.on('close', () => {
      // A capture may close the connection, and a new one is attached before the thaw.
      if (socket === this.#socket && !this.#frozen) this.#closeAsBroken(CHANNEL_CLOSED);
    });
    // The line break ends any half frame that the guest still holds from the last connection.
    socket.write('\n');
  }

  freeze(): Promise<CallResult<'freeze'>> {
    this.#frozen = true;
    return this.#call('freeze', {}, CONTROL_TIMEOUT_MS);
  }

  async suspend(reason: string): Promise<void> {
    await this.#call('suspend', { reason }, CONTROL_TIMEOUT_MS);
  }

  async announce(params: Params<'announce'>, timeoutMs = CONTROL_TIMEOUT_MS): Promise<void> {
    await this.#call('announce', params, timeoutMs);
  }

  /** If the guest was frozen, each `request` that is still unanswered is then sent again. */
  async thaw(params: Params<'thaw'>): Promise<void> {
    const thawed = this.#call('thaw', params, Infinity);
    const unanswered = this.#frozen ? [...this.#pending.values()].filter((call) => !call.isControl) : [];
    this.#frozen = false;
    for (const { frame } of unanswered) this.#socket?.write(frame);
    await thawed;
  }

  request<M extends Request>(method: M, params: Params<M>): Promise<CallResult<M>> {
    return this.#call(method, params);
  }

  settle(): void {
    // This supervisor has answered the agent already.
  }

  /** Like `request`, for a call that only this protocol has. */
  requestWith<T>(method: string, params: object, result: z.ZodType<T>): Promise<T> {
    return this.#send(method, params, result);
  }

  close(reason: string): TorporError {
    this.#closedError ??= stopped(reason);
    for (const call of this.#pending.values()) call.reject(this.#closedError);
    this.#socket?.destroy();
    return this.#closedError;
  }

  #call<M extends Method>(method: M, params: Params<M>, timeoutMs?: number): Promise<CallResult<M>> {
    return this.#send<unknown>(method, params, CALLS[method].result, timeoutMs) as Promise<CallResult<M>>;
  }

  /** Giving `timeoutMs`, even Infinity, makes it a control call. An invalid answer closes the link. */
  async #send<T>(method: string, params: object, result: z.ZodType<T>, timeoutMs?: number): Promise<T> {
    if (this.#closedError) throw this.#closedError;
    const id = `${this.#idPrefix}-${++this.#callCount}`;
    const isControl = timeoutMs !== undefined;
    const answer = new Promise<unknown>((resolve, reject) => {
      const frame = encodeFrame({ id, method, params });
      this.#pending.set(id, { frame, isControl, resolve, reject });
      if (isControl || !this.#frozen) this.#socket?.write(frame);
    });
    const cancel = isControl
      ? setLongTimeout(timeoutMs, () => this.#pending.get(id)?.reject(noAnswer(method, timeoutMs)))
      : undefined;
    try {
      const parsed = result.safeParse(await answer);
      if (parsed.success) return parsed.data;
      throw this.#closeAsBroken(`it gave an invalid answer to "${method}"`);
    } finally {
      cancel?.();
      this.#pending.delete(id);
    }
  }

  #receive(frame: unknown): void {
    const answer = AnswerFrame.safeParse(frame).data;
    const call = answer && this.#pending.get(answer.id);
    if (!call) {
      if (++this.#strayFrames > MAX_STRAY_FRAMES) this.#closeAsBroken('it sent garbage on its channel');
      return;
    }
    this.#strayBytes = 0;
    this.#pending.delete(answer.id);
    if (answer.error === undefined) call.resolve(answer.result);
    else call.reject(new TorporError('machine_failed', `The guest's supervisor failed: ${answer.error}`));
  }

  #closeAsBroken(reason: string): TorporError {
    if (!this.#closedError) {
      this.close(reason);
      this.onBroken(reason);
    }
    return stopped(reason);
  }
}
