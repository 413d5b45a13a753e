import type { FastifyRequest } from 'fastify';
import { TorporError } from '../../schemas/errors.js';
import type { Grant } from '../access/principal.js';
import type { Torpor } from '../client/index.js';
import { isSameSecret } from './signing.js';

type Token = Grant & { secret: string };

/** What the REST API and the console need from the gateway. */
export interface ApiDeps {
  client: Torpor;
  config: { tokens: Token[] };
  /** Aborted when the gateway stops, which ends streams and other long requests. */
  closing: AbortSignal;
}

/** Finds the request's bearer token among the gateway's tokens. What the token may do is decided by `authorize` in src/access/. */
export function authenticate(tokens: Token[], { headers }: FastifyRequest): Grant {
  const bearer = /^bearer +(\S+) *$/i.exec(headers.authorization ?? '')?.[1] ?? '';
  // Every token is compared, so that the time taken does not say which one matched.
  const [token] = tokens.filter(({ secret }) => isSameSecret(secret, bearer));
  if (token) return token;
  const message = 'The token is missing or wrong. Send it as "Authorization: Bearer TOKEN".';
  throw new TorporError('unauthenticated', message);
}
