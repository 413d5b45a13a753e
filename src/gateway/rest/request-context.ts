// What is checked and prepared for every REST request, before its query and its body are read.
import type { FastifyReply, FastifyRequest } from 'fastify';
import type { z } from 'zod';
import type { RouteBase } from '../../../schemas/commands/declaration.js';
import type { Resource, VmSource } from '../../../schemas/commands/resources.js';
import { TorporError } from '../../../schemas/errors.js';
import { IdempotencyKey, PathParameters } from '../../../schemas/requests/rest.js';
import { tokenSender } from '../../../schemas/values/sender.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { authorize } from '../../access/authorize.js';
import { principalOf } from '../../access/principal.js';
import { Visibility } from '../../access/visibility.js';
import { ACTING_FOR } from '../../client/gateway-records.js';
import type { Torpor } from '../../client/index.js';
import type { ApiDeps } from '../deps.js';
import type { Budget } from '../http/budget.js';
import { sharedAbortController } from '../http/shared-abort.js';
import { traceparentOf } from '../observe.js';

interface HttpExchange {
  request: FastifyRequest;
  reply: FastifyReply;
  budgets: { bytes: Budget; streams: Budget };
}

export interface RequestContext extends HttpExchange {
  /** Its requests are recorded as the token's. */
  client: Torpor;
  /** Checks access for the request's token. A handler calls it only to check after it has waited, as for a body or a lock. */
  authorize: (resources: Resource[]) => Promise<VmSource>;
  visibility: Visibility;
  /** The token's name, unless it is an admin. The host limits which networks a command with a caller may open. */
  caller: string | undefined;
  tokenName: string;
  params: Partial<z.infer<typeof PathParameters>>;
  idempotencyKey: string | undefined;
  traceparent: string | undefined;
  /** Aborted once the response is sent, the client hangs up, the token is revoked or the gateway stops. */
  signal: AbortSignal;
}

/** Refuses a request whose token lacks one of the route's scopes, or may not use the VM in the path. */
export async function admitRequest(
  route: Pick<RouteBase, 'id' | 'scopes' | 'isFleetWide'>,
  exchange: HttpExchange,
  deps: ApiDeps,
): Promise<RequestContext> {
  const { request, reply } = exchange;
  const { grant: token, revoked } = deps.tokens.authenticate(request);
  const client = deps.client[ACTING_FOR](tokenSender(token.name));
  const signal = requestSignal(reply, deps.closing, revoked);
  const principal = principalOf(token);
  const check: RequestContext['authorize'] = async (resources) => {
    const source = await authorize(client, principal, route.id, resources);
    revoked.throwIfAborted();
    return source;
  };
  await check(route.scopes.map((scope) => ({ kind: 'scope', scope })));
  if (route.isFleetWide) await check([{ kind: 'fleet' }]);
  const params = parse(PathParameters.partial(), request.params, 'path');
  if (params.vm !== undefined) await check([{ kind: 'vmName', vm: params.vm }]);
  return {
    ...exchange,
    client,
    authorize: check,
    visibility: new Visibility(client, principal),
    caller: principal.caller,
    tokenName: token.name,
    params,
    idempotencyKey: parse(IdempotencyKey.optional(), request.headers['idempotency-key'], 'Idempotency-Key'),
    traceparent: traceparentOf(request),
    signal,
  };
}

function requestSignal({ raw }: FastifyReply, closing: AbortSignal, revoked: AbortSignal): AbortSignal {
  // A fork adds a listener for each of its children.
  const ending = sharedAbortController();
  const revoke = (): void => ending.abort(revoked.reason);
  const stop = (): void =>
    ending.abort(new TorporError('bus_unavailable', 'The gateway is stopping. Send the request again.'));
  if (closing.aborted) stop();
  closing.addEventListener('abort', stop);
  revoked.addEventListener('abort', revoke);
  raw.once('close', () => {
    revoked.removeEventListener('abort', revoke);
    closing.removeEventListener('abort', stop);
    ending.abort(new TorporError('cancelled', 'The client hung up.'));
  });
  return ending.signal;
}
