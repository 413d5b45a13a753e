// What each part of the supervisor works on during one step: a copy of the state, and the outputs so far.
import type { ErrorBody } from '../../schemas/errors.js';
import type { SupervisorState } from '../../schemas/guest/supervisor-state.js';

/** Ends a connection's request. */
export interface Response {
  status: number;
  json?: string | undefined;
  /** The body is the message of the turn, or its standing reply. The caller of `step` has those bytes. */
  body?: 'message' | 'standing';
  isCancelled?: boolean;
  /** The connection is closed afterwards. */
  isLast?: boolean;
}

export type Output =
  | ({ do: 'respond'; connection: number } & Response)
  | { do: 'startStream' | 'close'; connection: number }
  /** An urgent line does not wait for its first byte to be read. */
  | { do: 'stream'; connection: number; line: string; isUrgent: boolean }
  | { do: 'launch'; run: number }
  | { do: 'note'; line: string }
  | { do: 'setRoute'; isOpen: boolean }
  | { do: 'kill' | 'splitNextWrites' | 'awaitBlocked' | 'forgetOutput' };

export interface Draft {
  readonly state: SupervisorState;
  readonly outputs: Output[];
}

const STATUS: Record<string, number | undefined> = {
  invalid_request: 400,
  forbidden: 403,
  not_found: 404,
  conflict: 409,
  cancelled: 409,
  interrupted: 409,
  deleted: 410,
  outcome_gone: 410,
  too_large: 413,
  queue_full: 429,
  unsupported: 501,
  timeout: 504,
};

export function respond(draft: Draft, connection: number, response: Response = { status: 204 }): void {
  draft.outputs.push({ do: 'respond', connection, ...response });
}

export function refuse(draft: Draft, connection: number, error: ErrorBody): void {
  respond(draft, connection, { status: STATUS[error.code] ?? 500, json: JSON.stringify(error) });
}

/** Removes the items that match from the list, and returns them. */
export function takeOut<T>(list: T[], matches: (item: T) => boolean): T[] {
  const taken = list.filter(matches);
  for (const item of taken) list.splice(list.indexOf(item), 1);
  return taken;
}

export function isDue({ state }: Draft, atMs: number | null): boolean {
  return atMs !== null && atMs <= state.nowMs;
}
