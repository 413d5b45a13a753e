// One request to a link or a route, and where it is let through to.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Call } from '../../client/tunnel/call.js';
import type { Notes } from '../observe.js';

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
