import type { Torpor } from '../client/index.js';
import type { Tokens } from './tokens.js';

/** What the REST API and the console need from the gateway. */
export interface ApiDeps {
  client: Torpor;
  tokens: Tokens;
  /** Aborted when the gateway stops, which ends streams and other long requests. */
  closing: AbortSignal;
}
