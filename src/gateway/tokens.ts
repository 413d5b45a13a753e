// The gateway's tokens, which a reload replaces. What a token may do is decided by `authorize` in src/access/.
import type { IncomingMessage } from 'node:http';
import { isDeepStrictEqual } from 'node:util';
import type { FastifyRequest } from 'fastify';
import { TorporError } from '../../schemas/errors.js';
import { tokenSender } from '../../schemas/values/sender.js';
import type { Grant } from '../access/principal.js';
import type { Config } from './config.js';
import { sharedAbortController } from './http/shared-abort.js';
import { note } from './observe.js';
import { isSameSecret } from './signing.js';

type Token = Config['tokens'][number];

interface FoundToken {
  grant: Grant;
  /** Aborted when a reload changes or removes the token. */
  revoked: AbortSignal;
}

export class Tokens {
  #entries: { token: Token; revoking: AbortController }[] = [];

  constructor(tokens: Token[]) {
    this.replace(tokens);
  }

  /** A token that is removed or changed is revoked, as its requests in progress were checked against the old entry. */
  replace(tokens: Token[]): void {
    const before = this.#entries;
    this.#entries = tokens.map(
      (token) =>
        before.find((entry) => isDeepStrictEqual(entry.token, token)) ?? {
          token,
          revoking: sharedAbortController(),
        },
    );
    for (const { token, revoking } of before.filter((entry) => !this.#entries.includes(entry))) {
      const message = `The token ${token.name} was changed or removed. Send the request again.`;
      revoking.abort(new TorporError('unauthenticated', message));
    }
  }

  /** Finds the request's bearer token, or refuses the request. */
  authenticate(request: FastifyRequest): FoundToken {
    const found = this.find(bearerOf(request.raw));
    const message = 'The token is missing or wrong. Send it as "Authorization: Bearer TOKEN".';
    if (!found) throw new TorporError('unauthenticated', message);
    note(request, { sender: tokenSender(found.grant.name) });
    return found;
  }

  find(secret = ''): FoundToken | undefined {
    // Every token is compared, so that the time taken does not say which one matched.
    const [entry] = this.#entries.filter(({ token }) => isSameSecret(token.secret, secret));
    return entry && { grant: entry.token, revoked: entry.revoking.signal };
  }
}

export function bearerOf({ headers }: IncomingMessage): string | undefined {
  return /^bearer +(\S+) *$/i.exec(headers.authorization ?? '')?.[1];
}
