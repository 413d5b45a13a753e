import { z } from 'zod';
import { LIMITS } from './limits.js';

/** Every error code, and whether the same request can succeed if it is sent again with a new id. */
const RETRYABLE = {
  invalid_request: false,
  unsupported: false,
  too_large: false,
  not_found: false,
  conflict: false,
  unauthenticated: false,
  forbidden: false,
  deleted: false,
  cancelled: false,
  build_failed: false,
  command_failed: false,
  no_agent: false,
  agent_failed: false,
  agent_crashed: false,
  interrupted: false,
  outcome_gone: false,
  snapshot_damaged: false,
  incompatible: false,
  not_installed: false,
  internal: false,
  queue_full: true,
  timeout: true,
  disk_full: true,
  store_unavailable: true,
  secret_unavailable: true,
  machine_failed: true,
  target_failed: true,
  bus_unavailable: true,
  no_host: true,
  no_room: true,
} as const;

export type ErrorCode = keyof typeof RETRYABLE;

/** An error as JSON. `code` is any string, so that a client can read the errors of a later host. */
export const ErrorBody = z.object({ code: z.string(), message: z.string(), retryable: z.boolean() });
export type ErrorBody = z.infer<typeof ErrorBody>;

/** A request that Torpor refused or that failed. If `retryable`, the same request with a new id may succeed. */
export class TorporError extends Error {
  override readonly name = 'TorporError';
  readonly code: ErrorCode | (string & {});
  readonly retryable: boolean;

  constructor(error: ErrorCode | ErrorBody, message?: string, options?: ErrorOptions) {
    const body = typeof error === 'string' ? { code: error, message, retryable: RETRYABLE[error] } : error;
    super(body.message, options);
    this.code = body.code;
    this.retryable = body.retryable;
  }

  toJSON(): ErrorBody {
    const message = this.message.slice(0, LIMITS.errorCharacters);
    return { code: this.code, message, retryable: this.retryable };
  }
}

/** Wraps any thrown value. A full disk becomes `disk_full`, whichever library reported it. */
export function toTorporError(error: unknown, fallback: ErrorCode = 'internal'): TorporError {
  if (error instanceof TorporError) return error;
  if (hasCode(error, 'ENOSPC', 'EDQUOT', 'SQLITE_FULL')) return diskFull(error);
  return new TorporError(fallback, messageOf(error), { cause: error });
}

export function diskFull(cause: unknown): TorporError {
  const message = `The host's disk is full (${messageOf(cause)}). Free some space there and try again.`;
  return new TorporError('disk_full', message, { cause });
}

export function hasCode(error: unknown, ...codes: (string | number)[]): boolean {
  return error instanceof Error && 'code' in error && codes.some((code) => code === error.code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
