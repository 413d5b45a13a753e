import { TorporError } from '../../../../schemas/errors.js';
import type { AttemptResult, Params } from '../../../../schemas/guest/protocol.js';
import type { SupervisorState } from '../../../../schemas/guest/supervisor-state.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { HEADER, type HeaderList } from '../../../../schemas/values/headers.js';
import type { Response } from '../../../../src/supervisor/draft.js';
import type { Request } from '../../../../src/supervisor/http/request-reader.js';
import type { Redactor } from '../../../../src/supervisor/redactor.js';
import { contentTypeOf } from '../../../../src/supervisor/routes/call.js';
import type { HttpResponse } from './connections.js';
import type { Relay } from './relay.js';

const NO_STANDING_REPLY = new TorporError('not_found', 'Only a replayed message has a standing reply.');

/** The bytes of the message in progress, which the supervisor's state leaves out. */
export class MessageBytes {
  #message: Params<'deliver'> | undefined;
  /** The parts that the guest holds. They are `isDelivered` once their message has been. */
  #staged: { key: string; size: number; isDelivered: boolean } | undefined;

  constructor(private readonly relay: Relay) {}

  stage({ key, index, data }: Params<'stage'>): void {
    const bytes = Buffer.from(data, 'base64');
    if (index === 0) this.relay.order({ kind: 'unstage' });
    this.#staged = {
      key,
      size: (index === 0 ? 0 : (this.#staged?.size ?? 0)) + bytes.length,
      isDelivered: false,
    };
    this.relay.order({ kind: 'stage', bytes });
  }

  deliver(message: Params<'deliver'>): void {
    this.#message = message;
    if (this.#staged?.key === message.key) this.#staged.isDelivered = true;
    else this.#unstage();
  }

  /** Frees what the turn no longer needs. */
  follow({ turn }: SupervisorState): void {
    if (!turn) this.#message = undefined;
    if (this.#staged?.isDelivered && turn?.phase !== 'offered') this.#unstage();
  }

  toHttp({ status, json, body, isCancelled, isLast }: Response, { turn }: SupervisorState): HttpResponse {
    const message = this.#message;
    if (body === 'message' && message) {
      const own: HeaderList = [
        [HEADER.id, message.id],
        [HEADER.attempt, String(turn?.attempt)],
      ];
      const bytes = this.#staged?.size ?? Buffer.from(message.body, 'base64');
      this.#staged = undefined;
      return { status, headers: [...own, ...message.headers], body: bytes };
    }
    if (body === 'standing')
      return message?.standing === undefined
        ? jsonResponse(404, JSON.stringify(NO_STANDING_REPLY))
        : { status, headers: [], body: Buffer.from(message.standing, 'base64') };
    if (json !== undefined) return jsonResponse(status, json);
    return {
      status,
      headers: isCancelled ? [['Torpor-Cancelled', 'true']] : [],
      body: Buffer.alloc(0),
      isLast,
    };
  }

  #unstage(): void {
    if (this.#staged) this.relay.order({ kind: 'unstage' });
    this.#staged = undefined;
  }
}

function jsonResponse(status: number, json: string): HttpResponse {
  return { status, headers: [[HEADER.contentType, 'application/json']], body: Buffer.from(`${json}\n`) };
}

/** Reads the agent's `POST /reply` or `POST /fail`. */
export function outcomeIn(
  request: Request,
  { isReply, retry }: { isReply: boolean; retry: boolean },
  redactor: () => Redactor,
): AttemptResult {
  const body = request.body ?? Buffer.alloc(0);
  if (isReply) return { kind: 'reply', body: body.toString('base64'), contentType: contentTypeOf(request) };
  const reason = Buffer.from(redactor().redact(body.toString('latin1')), 'latin1').toString();
  const message = reason.trim().slice(0, LIMITS.errorCharacters) || 'The agent failed the message.';
  return { kind: 'failure', code: 'agent_failed', message, retry };
}
