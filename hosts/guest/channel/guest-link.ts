// A worker's calls to the supervisor of one machine. In guest protocol 2 the supervisor runs in the worker, and in
// protocol 1 it runs in the guest.
import type { Duplex } from 'node:stream';
import { TorporError } from '../../../schemas/errors.js';
import type { CallResult, Method, Params } from '../../../schemas/guest/protocol.js';

export const CHANNEL_CLOSED = 'its channel closed';
export const CONTROL_TIMEOUT_MS = 60_000;

export type Request = Exclude<Method, 'freeze' | 'suspend' | 'announce' | 'thaw'>;

export interface GuestLink {
  /** Uses `socket` from now on, and destroys the previous one. */
  attach(socket: Duplex): void;
  freeze(): Promise<CallResult<'freeze'>>;
  suspend(reason: string): Promise<void>;
  announce(params: Params<'announce'>, timeoutMs?: number): Promise<void>;
  /** Lets the agent run. */
  thaw(params: Params<'thaw'>): Promise<void>;
  /** Makes a call with no time-out. It waits through any number of captures, until it is answered or the link is closed. */
  request<M extends Request>(method: M, params: Params<M>): Promise<CallResult<M>>;
  /** Says that the outcome of the delivery with this key is stored, so that the agent may hear that its answer was taken. */
  settle(key: string): void;
  /** Returns the error with which every call fails from now on. */
  close(reason: string): TorporError;
}

export function stopped(reason: string): TorporError {
  return new TorporError('machine_failed', `The VM stopped: ${reason}.`);
}

export function noAnswer(method: string, timeoutMs: number): TorporError {
  const message = `The guest did not answer "${method}" within ${timeoutMs / 1000} s. It may be overloaded or hung.`;
  return new TorporError('timeout', message);
}
