// Serves every request whose host name is under the links' domain. No such request reaches the API or the console.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { FastifyBaseLogger } from 'fastify';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { TOKEN_PREFIX } from '../../../schemas/values/links.js';
import { LinkId } from '../../../schemas/values/names.js';
import type { GatewayRecords } from '../../client/gateway-records.js';
import { cutOff } from '../../http/cut-off.js';
import type { Config } from '../config.js';
import { observeExchange, type Observers } from '../observe.js';
import { bearerOf } from '../tokens.js';
import { headersForGuest } from './headers.js';
import { LinkAccess } from './link-access.js';
import { noSuchLink, sendPage, VisitError } from './pages.js';
import { GuestProxy } from './proxy.js';
import { type UserRouteDeps, UserRoutes } from './user-routes.js';
import { beginVisit, type Destination, endOn, type Visit } from './visit.js';

/** Each visit takes one of a VM's 2,048 streams. This limit leaves the rest for commands and files. */
const MAX_VISITS = 1000;
/** The gateway's own refusals, whose messages are meant for the visitor. */
const SHOWN_CODES = ['invalid_request', 'unauthenticated', 'forbidden', 'queue_full'];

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
    const visit = beginVisit({ request, response, head, scheme, notes });
    // When the gateway stops, a WebSocket ends at once. Other requests get some time to finish.
    if (head) endOn(this.deps.closing, visit);

    const admit = async (): Promise<Destination | undefined> => {
      visit.ending.signal.throwIfAborted();
      if (!visit.path.startsWith('/'))
        throw new TorporError('invalid_request', 'A link is no proxy, so the request must name a path.');
      if (route) return this.#routes.admit(visit, label, route);
      if (!LinkId.safeParse(label).success) throw noSuchLink();
      return this.#access.admit(visit, label);
    };
    admit()
      .then((destination) => destination && this.#carry(visit, destination))
      .catch((error: unknown) => this.#fail(visit, error))
      .catch(() => cutOff(request));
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
      const hasTorporBearer =
        bearer !== undefined && (bearer.startsWith(TOKEN_PREFIX) || !!this.deps.tokens.find(bearer));
      const headers = headersForGuest(request, { scheme, isWebSocket: !!head, hasTorporBearer, user });
      await this.#proxy.carry(visit, destination, headers);
    } finally {
      const left = (counts.get(vm) ?? 1) - 1;
      if (left > 0) counts.set(vm, left);
      else counts.delete(vm);
    }
  }

  #fail(visit: Visit, thrown: unknown): void {
    const { request, response, notes } = visit;
    if (response.headersSent || request.socket.destroyed || this.deps.closing.aborted) {
      if (thrown instanceof VisitError) notes.error = thrown;
      return cutOff(request);
    }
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
