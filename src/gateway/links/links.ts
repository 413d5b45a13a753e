// Serves every request whose host name is under the links' domain. No such request reaches the API or the console.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { FastifyBaseLogger } from 'fastify';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { TOKEN_PARAMETER, TOKEN_PREFIX, unknownLink } from '../../../schemas/values/links.js';
import { LinkId } from '../../../schemas/values/names.js';
import type { GatewayRecords } from '../../client/gateway-records.js';
import type { Config } from '../config.js';
import { observeExchange, type Observers } from '../observe.js';
import { bearerOf } from '../tokens.js';
import { headersForGuest } from './headers.js';
import { LinkAccess } from './link-access.js';
import { sendPage, VisitError } from './pages.js';
import { GuestProxy } from './proxy.js';
import { type UserRouteDeps, UserRoutes } from './user-routes.js';
import type { Destination, Visit } from './visit.js';

/** A VM has 2,048 streams, so its visitors leave room for commands and files. */
const MAX_VISITS = 1000;
const SILENCE_MINUTES = 10;
/** The reason with which every visit ends that is not cut short. One error serves all, as making one takes time. */
const OVER = new TorporError('cancelled', 'The visitor hung up.');

/** The gateway's own refusals, whose messages are meant for the visitor. */
const SHOWN_CODES = ['invalid_request', 'unauthenticated', 'forbidden', 'not_found', 'queue_full'];

interface LinksDeps extends UserRouteDeps {
  records: GatewayRecords;
  config: Pick<Config, 'links'>;
  closing: AbortSignal;
}

export class Links {
  readonly #access: LinkAccess;
  readonly #routes: UserRoutes;
  readonly #proxy = new GuestProxy();
  readonly #visitCounts = new Map<string, number>();

  constructor(
    private readonly deps: LinksDeps,
    private readonly observers: Observers,
    private readonly log: FastifyBaseLogger,
  ) {
    this.#access = new LinkAccess(deps.records);
    this.#routes = new UserRoutes(deps);
  }

  /** The part of the request's host name before the domain, or undefined if the request is not for a link. */
  labelOf({ headers }: IncomingMessage): string | undefined {
    const { links } = this.deps.config;
    const name = (headers.host ?? '').toLowerCase().replace(/\.?(:\d+)?$/, '');
    return links && name.endsWith(`.${links.hostname}`)
      ? name.slice(0, -links.hostname.length - 1)
      : undefined;
  }

  serve(request: IncomingMessage, response: ServerResponse, head?: Buffer): void {
    const label = this.labelOf(request) ?? '';
    const { scheme = 'http', routes = {} } = this.deps.config.links ?? {};
    const route = Object.hasOwn(routes, label) ? routes[label] : undefined;
    const notes = observeExchange(
      { request, response, route: route ? `route ${label}` : 'link' },
      this.observers,
    );
    const ending = new AbortController();
    const visit = { request, response, head, scheme, notes, ending, ...splitTokens(request.url ?? '') };
    response.sendDate = false;
    response.once('close', () => ending.abort(OVER));
    response.setTimeout(SILENCE_MINUTES * 60_000, () => ending.abort(silent()));
    // Other requests get some time to finish when the gateway stops.
    if (head)
      this.deps.closing.addEventListener('abort', () => request.socket.destroy(), { signal: ending.signal });

    const admit = async (): Promise<Destination | undefined> => {
      if (!visit.path.startsWith('/'))
        throw new TorporError('invalid_request', 'A link is no proxy, so the request must name a path.');
      if (route) return this.#routes.admit(visit, label, route);
      if (!LinkId.safeParse(label).success) throw unknownLink();
      return this.#access.admit(visit, label);
    };
    admit()
      .then((destination) => destination && this.#carry(visit, destination))
      .catch((error: unknown) => this.#fail(visit, error));
  }

  close(): void {
    this.#proxy.close();
  }

  async #carry(visit: Visit, destination: Destination): Promise<void> {
    const { vm, user } = destination;
    const counts = this.#visitCounts;
    const count = counts.get(vm) ?? 0;
    if (count >= MAX_VISITS)
      throw new TorporError(
        'queue_full',
        `The VM has ${MAX_VISITS} open requests, which is the limit. Try again soon.`,
      );
    counts.set(vm, count + 1);
    try {
      const { request, scheme, head } = visit;
      const bearer = bearerOf(request);
      const hasOwnBearer =
        bearer !== undefined && (bearer.startsWith(TOKEN_PREFIX) || !!this.deps.tokens.find(bearer));
      const headers = headersForGuest(request, { scheme, isWebSocket: !!head, hasOwnBearer, user });
      await this.#proxy.carry(visit, destination, headers);
    } finally {
      const left = (counts.get(vm) ?? 1) - 1;
      if (left > 0) counts.set(vm, left);
      else counts.delete(vm);
    }
  }

  #fail({ request, response, notes }: Visit, thrown: unknown): void {
    // A response that is cut off tells the visitor that it is not whole.
    if (response.headersSent || request.socket.destroyed) return void request.socket.destroy();
    const isShown = thrown instanceof VisitError || hasCode(thrown, ...SHOWN_CODES);
    const detail = "Try again in a moment. The gateway's log has the reason.";
    const error = isShown
      ? (thrown as TorporError)
      : new VisitError(503, 'bus_unavailable', 'The link cannot be looked up', detail, thrown);
    if (error.cause !== undefined)
      this.log.warn({ vm: notes.vm }, `A visitor was told "${error.message}" ${messageOf(error.cause)}`);
    notes.error = error;
    sendPage(request, response, error);
  }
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
