// What is checked and prepared for every route, before its body is read.
import { setMaxListeners } from 'node:events';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { OutboundLetterKey } from '../../../schemas/records/gateway.js';
import type { Scope } from '../../../schemas/config/gateway.js';
import {
  LetterKey,
  Name,
  TemplateReference,
  Traceparent,
  UNREADABLE_NAME,
} from '../../../schemas/values/names.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Torpor } from '../../client/index.js';
import { authorize, type Grant } from '../auth.js';
import type { Needs } from '../gateway.js';
import type { Budget } from './budget.js';
import { Reach } from '../../access/reach.js';
import type { Route } from './route.js';
import { SecretAccess } from '../../access/secret-access.js';

/** All that a path can hold. */
export const Parameters = z.object({
  vm: z.union([Name, z.literal(UNREADABLE_NAME)]),
  snapshot: Name,
  template: TemplateReference.describe('A name alone is every version.'),
  host: Name,
  process: Name,
  letter: LetterKey,
  delivery: OutboundLetterKey.describe('The "letter" that the list of dead outbound letters shows.'),
  message: z.string().min(1).describe('Its id, or the Idempotency-Key that it was sent with.'),
});

export const IdempotencyKey = z.string().min(1).max(255);

interface Exchange {
  request: FastifyRequest;
  reply: FastifyReply;
  budgets: { bytes: Budget; streams: Budget };
}

export interface Admitted extends Exchange {
  client: Torpor;
  reach: Reach;
  secrets: SecretAccess;
  /** The token's name, unless it is an admin. The host limits the commands that carry it. */
  caller: string | undefined;
  params: Partial<z.infer<typeof Parameters>>;
  key: string | undefined;
  traceparent: string | undefined;
  /** Aborted once the answer is sent, the client hangs up or the gateway stops. */
  signal: AbortSignal;
  /** Refuses a token that lacks this scope. */
  need: (scope: Scope) => void;
}

export function admit(route: Route, exchange: Exchange, { client, config, closing }: Needs): Admitted {
  const { request, reply } = exchange;
  const need = (scope: Scope): void => void authorize(config.tokens, request, scope);
  const grant = authorize(config.tokens, request, route.scopes[0]);
  route.scopes.slice(1).forEach(need);
  const { reach, ...rights } = rightsOf(client, grant);
  if (route.isFleetWide) reach.assertUnlimited('what all VMs share');
  const params = parse(Parameters.partial(), request.params, 'path');
  if (params.vm !== undefined) reach.assert(params.vm);

  const key = parse(IdempotencyKey.optional(), request.headers['idempotency-key'], 'Idempotency-Key');
  if (key !== undefined && route.kind === 'once')
    throw new TorporError(
      'invalid_request',
      'This request does its work anew each time, whatever its key. Send it without Idempotency-Key.',
    );
  // W3C Trace Context has a malformed one ignored.
  const traceparent = Traceparent.safeParse(request.headers.traceparent).data;
  reply.header('Cache-Control', 'no-store');
  const signal = endOf(reply, closing);
  return { ...exchange, ...rights, client, reach, params, key, traceparent, need, signal };
}

function rightsOf(
  client: Torpor,
  { name, scopes, vms, secrets }: Grant,
): Pick<Admitted, 'reach' | 'secrets' | 'caller'> {
  const [who, isAdmin] = [`The token ${name}`, scopes.includes('admin')];
  const remedy = (field: string): string =>
    `Change its "${field}" in the gateway's file, or use another token.`;
  const reach = new Reach(client, { vms, who, remedy: remedy('vms') });
  // An admin of some VMs would otherwise read the secrets of all the others.
  const patterns = secrets ?? (isAdmin && !vms ? ['*'] : []);
  return {
    reach,
    secrets: new SecretAccess(client, reach, { patterns, who, remedy: remedy('secrets') }),
    caller: isAdmin ? undefined : name,
  };
}

function endOf({ raw }: FastifyReply, closing: AbortSignal): AbortSignal {
  const ending = new AbortController();
  // A fork waits for each of its children.
  setMaxListeners(0, ending.signal);
  const stop = (): void =>
    ending.abort(new TorporError('bus_unavailable', 'The gateway is stopping. Send the request again.'));
  if (closing.aborted) stop();
  closing.addEventListener('abort', stop);
  raw.once('close', () => {
    closing.removeEventListener('abort', stop);
    ending.abort(new TorporError('cancelled', 'The client hung up.'));
  });
  return ending.signal;
}
