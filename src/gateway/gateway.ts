// Starts the HTTP gateway: links, webhooks, the REST API, the console and outbound deliveries.
// A gateway keeps nothing outside the bus, so any number can run side by side.
import type { AddressInfo } from 'node:net';
import { Server as TlsServer } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import Fastify, { type FastifyBaseLogger, LogController } from 'fastify';
import { messageOf, TorporError } from '../../schemas/errors.js';
import { Listen } from '../../schemas/config/gateway.js';
import { parse } from '../../schemas/parsing/parse.js';
import { GATEWAY_RECORDS } from '../client/gateway-records.js';
import type { Torpor } from '../client/index.js';
import { Tracing } from '../tracing/tracing.js';
import { serveApi } from './rest/serve.js';
import { BusRequests } from './bus-requests.js';
import type { Config } from './config.js';
import { serveConsole } from './console/console.js';
import { sendError } from './errors.js';
import { parseQuery } from './http/parse-query.js';
import { sharedAbortController } from './http/shared-abort.js';
import { Links } from './links/links.js';
import { announceOrigin } from './links/origin.js';
import { type AccessLog, observe } from './observe.js';
import { deliverOutbound } from './outbound/outbound.js';
import { makeServer } from './server.js';
import { Tokens } from './tokens.js';
import { DeliveryLog } from './webhooks/delivery-log.js';
import { serveWebhooks } from './webhooks/webhooks.js';

const DEFAULT_PORT = 8787;
/** How long requests in progress may still take when the gateway is stopped. */
const GRACE_MS = 3000;

const UNPROVEN =
  'The bus does not let this gateway name senders, so events will not show its tokens and webhooks as proven. Connect as the user "gateway" of docs/deploy.md.';

export interface Gateway {
  url: string;
  /** Puts another configuration in force, all but its address. Await one call before the next. */
  reload(config: Config): Promise<void>;
  close(): Promise<void>;
}

export interface GatewayOptions {
  /** Takes the place of the file's `listen`. */
  listen?: string | undefined;
  log: FastifyBaseLogger;
  accessLog: AccessLog;
}

export async function startGateway(client: Torpor, first: Config, options: GatewayOptions): Promise<Gateway> {
  const { log, accessLog } = options;
  const listen = parse(Listen, options.listen ?? first.listen ?? DEFAULT_PORT, 'address to listen on');
  const closing = sharedAbortController();
  const records = client[GATEWAY_RECORDS];
  // A reload changes this object in place.
  const config = { ...first };
  const [tokens, deliveries] = [new Tokens(config.tokens), new DeliveryLog(records, log)];
  const deps = { client, records, config, tokens, deliveries, closing: closing.signal };
  const observers = {
    accessLog,
    config,
    denials: await records.denials('/torpor/gateway', (error) =>
      log.warn(`A refusal has no event: ${messageOf(error)}`),
    ),
    tracing: await Tracing.open('torpor-gateway', (message) => log.warn(message)),
  };
  const links = new Links(deps, observers, log);
  const app = Fastify({
    serverFactory: (api) => makeServer(api, links, first.tls),
    loggerInstance: log,
    // A request's URL may hold a token, so Fastify must not log requests. The access log leaves URLs out.
    logController: new LogController({ disableRequestLogging: true }),
    frameworkErrors(error, request, reply) {
      observe(request, reply, observers);
      sendError(error, request, reply);
    },
    routerOptions: { querystringParser: parseQuery },
  });
  app.setErrorHandler(sendError);
  app.setNotFoundHandler(() => {
    const message =
      'There is no such path. /openapi.json lists them, and a webhook is a POST to /hooks/NAME.';
    throw new TorporError('not_found', message);
  });
  app.addHook('onRequest', (request, reply, done) => {
    observe(request, reply, observers);
    reply.header('X-Content-Type-Options', 'nosniff');
    done();
  });
  app.get('/healthz', (_request, reply) =>
    reply.code(client.isConnected ? 200 : 503).send({ ok: client.isConnected }),
  );
  for (const serve of [serveWebhooks, serveApi, serveConsole])
    await app.register((scope, _options, done) => {
      serve(scope, deps);
      done();
    });

  const [, host = '127.0.0.1', port] = /^(?:\[?(.*?)\]?:)?(\d+)$/.exec(listen) ?? [];
  const address = await app.listen({ host, port: Number(port) }).catch((error: unknown) => {
    const message = `The gateway cannot listen on ${listen} (${messageOf(error)}). Choose another address.`;
    throw new TorporError('conflict', message);
  });
  const ownPort = (app.server.address() as AddressInfo).port;
  if (!(await records.mayNameSenders())) log.warn(UNPROVEN);
  const busRequests = new BusRequests(deps);
  // It resolves to the function that stops the deliveries. `close` awaits it, as a reload may be starting them.
  let outbound = deliverOutbound(deps, log);
  const update = (): Promise<unknown> =>
    Promise.all([outbound, busRequests.update(), announceOrigin(deps, ownPort, log)]);
  await update();
  return {
    url: first.tls ? address.replace(/^http:/, 'https:') : address,
    async reload(next) {
      if (closing.signal.aborted) return;
      if (!next.tls !== !first.tls)
        throw new TorporError('invalid_request', 'To add or remove "tls", restart the gateway.');
      const hasOtherOutbound = !isDeepStrictEqual(next.outbound, config.outbound);
      if (next.listen !== first.listen)
        log.warn('A new "listen" takes effect when the gateway is restarted.');
      Object.assign(config, next);
      if (next.tls && app.server instanceof TlsServer) app.server.setSecureContext(next.tls);
      tokens.replace(next.tokens);
      if (hasOtherOutbound) outbound = outbound.then((stop) => stop()).then(() => deliverOutbound(deps, log));
      await update();
      log.warn('The gateway has reloaded its file.');
    },
    async close() {
      closing.abort();
      const timer = setTimeout(() => app.server.closeAllConnections(), GRACE_MS);
      await Promise.all([app.close(), busRequests.close(GRACE_MS), outbound.then((stop) => stop())]);
      clearTimeout(timer);
      links.close();
      await Promise.all([deliveries.close(), observers.denials.close(), observers.tracing.close()]);
    },
  };
}
