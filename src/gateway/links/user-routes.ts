// Lets a visit through a route to its user's own VM, which is made on the first request.
import { isUtf8 } from 'node:buffer';
import type { IncomingMessage } from 'node:http';
import type { UserRoute } from '../../../schemas/config/links.js';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { type Sender, tokenSender } from '../../../schemas/values/sender.js';
import { authorize } from '../../access/authorize.js';
import { principalOf } from '../../access/principal.js';
import { ACTING_FOR, type GatewayRecords } from '../../client/gateway-records.js';
import type { Torpor } from '../../client/index.js';
import { vmNameOf } from '../routed-vm-name.js';
import { bearerOf, type Tokens } from '../tokens.js';
import { type Destination, endOn, type Visit } from './visit.js';

const MAX_USER_BYTES = 256;
const NO_TOKEN =
  'A route takes requests only from a back end or a proxy that knows the user. Send a token of the gateway as the header Torpor-Token.';

export interface UserRouteDeps {
  client: Torpor;
  records: Pick<GatewayRecords, 'connect'>;
  tokens: Tokens;
}

export class UserRoutes {
  /** A page's first requests come together, and share one `vm.create`. */
  readonly #creating = new Map<string, Promise<unknown>>();

  constructor(private readonly deps: UserRouteDeps) {}

  async admit(visit: Visit, name: string, route: UserRoute): Promise<Destination> {
    const { request, notes } = visit;
    const { client, records, tokens } = this.deps;
    const token = tokens.find(request.headersDistinct['torpor-token']?.[0] ?? bearerOf(request));
    if (!token) throw new TorporError('unauthenticated', NO_TOKEN);
    const { grant, revoked } = token;
    const sender = tokenSender(grant.name);
    notes.sender = sender;
    endOn(revoked, visit);
    const header = userHeaderOf(request, route.header);
    const user = Buffer.from(header, 'latin1').toString();
    const vm = vmNameOf(route.vm ?? name, [user]);
    notes.vm = vm;
    await authorize(client, principalOf(grant), `The route ${name}`, [
      { kind: 'scope', scope: 'send' },
      { kind: 'vm', vm },
    ]);

    const target = { vm, port: route.port, sender };
    const connect: Destination['connect'] = (signal) =>
      records.connect(target, signal).catch(async (error: unknown) => {
        if (!hasCode(error, 'not_found')) throw error;
        await this.#create(vm, user, route, sender);
        return records.connect(target, signal);
      });
    return { vm, port: route.port, key: `token ${grant.name}`, user: header, connect };
  }

  #create(
    vm: string,
    user: string,
    { template, snapshot, options }: UserRoute,
    by: Sender,
  ): Promise<unknown> {
    const creating =
      this.#creating.get(vm) ??
      this.deps.client[ACTING_FOR](by)
        .create(vm, { template, snapshot, ...options, labels: { user, ...options?.labels } })
        .catch((error: unknown) => {
          // Another gateway, or a webhook, was first.
          if (!hasCode(error, 'conflict')) throw error;
        })
        .finally(() => this.#creating.delete(vm));
    this.#creating.set(vm, creating);
    return creating;
  }
}

/** A second header could be the visitor's own, and bytes that are not UTF-8 could give two users one VM. */
function userHeaderOf(request: IncomingMessage, name: string): string {
  const [value = '', second] = request.headersDistinct[name.toLowerCase()] ?? [];
  const fits = value.length > 0 && value.length <= MAX_USER_BYTES && !value.includes('\t');
  if (fits && second === undefined && isUtf8(Buffer.from(value, 'latin1'))) return value;
  const message = `Send the user's id in one header ${name}, as 1 to ${MAX_USER_BYTES} bytes of UTF-8.`;
  throw new TorporError('invalid_request', message);
}
