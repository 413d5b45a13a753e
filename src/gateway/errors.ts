// Turns an error into an HTTP answer.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { type ErrorCode, messageOf, TorporError } from '../../schemas/errors.js';
import { note } from './observe.js';

const STATUSES: Partial<Record<ErrorCode, number>> & Record<string, number | undefined> = {
  invalid_request: 400,
  unsupported: 400,
  unauthenticated: 401,
  forbidden: 403,
  not_found: 404,
  conflict: 409,
  cancelled: 409,
  interrupted: 409,
  deleted: 410,
  outcome_gone: 410,
  too_large: 413,
  build_failed: 422,
  command_failed: 422,
  queue_full: 429,
  no_agent: 502,
  agent_failed: 502,
  agent_crashed: 502,
  target_failed: 502,
  timeout: 504,
};

/** An error that needs another HTTP status than the one that its code maps to. */
export class HttpError extends TorporError {
  constructor(
    readonly statusCode: number,
    code: ErrorCode,
    message: string,
  ) {
    super(code, message);
  }
}

export function statusOf(error: TorporError): number {
  return error instanceof HttpError
    ? error.statusCode
    : (STATUSES[error.code] ?? (error.retryable ? 503 : 500));
}

/** The headers that tell a client what to do about a failure with this status. */
export function headersForStatus(status: number): Record<string, string> {
  if (status === 401) return { 'WWW-Authenticate': 'Bearer' };
  return status === 429 || status === 503 ? { 'Retry-After': '5' } : {};
}

/** The body of every failure is `{ ok: false, error }`, as on the bus. */
export function sendError(thrown: unknown, request: FastifyRequest, reply: FastifyReply): void {
  const error = thrown instanceof TorporError ? thrown : fromFastify(thrown);
  const status = statusOf(error);
  note(request, { error });
  if (error.code === 'internal' && !request.raw.socket.destroyed)
    request.log.error({ err: thrown }, 'A request failed.');
  reply.headers(headersForStatus(status));
  if (!request.raw.complete) closeAfterLinger(request.raw, reply.raw);
  void reply.code(status).type('application/json').send({ ok: false, error: error.toJSON() });
}

const LINGER_MS = 2000;

/** A sender that is cut off in mid-body may never read the answer, so the rest of its body is discarded for a moment first. */
export function closeAfterLinger(request: IncomingMessage, response: ServerResponse): void {
  response.once('finish', () => {
    request.unpipe().resume();
    setTimeout(() => request.complete || request.socket.destroy(), LINGER_MS).unref();
  });
}

function fromFastify(thrown: unknown): TorporError {
  const status = thrown instanceof Error && 'statusCode' in thrown ? Number(thrown.statusCode) : 500;
  if (status >= 400 && status < 500)
    return new HttpError(status, status === 413 ? 'too_large' : 'invalid_request', `${messageOf(thrown)}.`);
  return new TorporError('internal', "The request failed. The gateway's log says why.");
}
