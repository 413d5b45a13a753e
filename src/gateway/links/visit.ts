// One request to a link or a route, and where it is let through to.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { TorporError } from '../../../schemas/errors.js';
import { TOKEN_PARAMETER } from '../../../schemas/values/links.js';
import type { Call } from '../../client/tunnel/call.js';
import type { Notes } from '../observe.js';
import { VisitError } from './pages.js';

const SILENCE_MINUTES = 10;
/** The reason when a visit's response or connection has closed. All visits share it, as an error is slow to make. */
const CLOSED = new TorporError('cancelled', 'The visit is over.');

export interface Visit {
  request: IncomingMessage;
  response: ServerResponse;
  /** What the visitor has sent after a WebSocket's handshake. Undefined for any other request. */
  head: Buffer | undefined;
  /** The scheme of the links' URLs. */
  scheme: string;
  /** The request's path and query, without a link's token. */
  path: string;
  /** The tokens that the query had. */
  queryTokens: string[];
  /** For the access log. */
  notes: Notes;
  /** Ends the visit, with its reason as the page if nothing has been sent yet. It is aborted once the visit is over. */
  ending: AbortController;
}

export interface Destination {
  vm: string;
  port: number;
  /** Names the sender. Only visits of one sender share a connection to the guest. */
  key: string;
  /** The id of a route's user, as its header has it. */
  user?: string;
  /** Wakes the VM, and connects to the port. */
  connect(signal: AbortSignal): Promise<Call>;
}

export function beginVisit(given: Omit<Visit, 'path' | 'queryTokens' | 'ending'>): Visit {
  const { request, response } = given;
  const ending = new AbortController();
  response.sendDate = false;
  response.once('close', () => ending.abort(CLOSED));
  response.setTimeout(SILENCE_MINUTES * 60_000, () => ending.abort(silent()));
  return { ...given, ending, ...splitTokens(request.url ?? '') };
}

/** Calls `cleanUp` when the visit ends, or at once if it has. */
export function atEnd({ ending: { signal } }: Visit, cleanUp: () => void): void {
  if (signal.aborted) cleanUp();
  else signal.addEventListener('abort', cleanUp);
}

/** Ends the visit when `signal` is aborted. The listener's own option `signal` would leak on Node 20. */
export function endOn(signal: AbortSignal, visit: Visit): void {
  const end = (): void => visit.ending.abort(signal.reason);
  if (signal.aborted) end();
  signal.addEventListener('abort', end);
  atEnd(visit, () => signal.removeEventListener('abort', end));
}

function silent(): VisitError {
  const detail = `Nothing was sent either way for ${SILENCE_MINUTES} minutes. Check the server's log.`;
  return new VisitError(504, 'timeout', 'The server did not answer', detail);
}

/** The rest of the query keeps its bytes, which parsing it would change. */
function splitTokens(target: string): Pick<Visit, 'path' | 'queryTokens'> {
  const queryAt = target.indexOf('?');
  const prefix = `${TOKEN_PARAMETER}=`;
  if (queryAt < 0 || !target.includes(prefix)) return { path: target, queryTokens: [] };
  const parameters = target.slice(queryAt + 1).split('&');
  const others = parameters.filter((parameter) => !parameter.startsWith(prefix));
  return {
    path: target.slice(0, queryAt) + (others.length > 0 ? `?${others.join('&')}` : ''),
    queryTokens: parameters
      .filter((each) => each.startsWith(prefix))
      .map((each) => each.slice(prefix.length)),
  };
}
