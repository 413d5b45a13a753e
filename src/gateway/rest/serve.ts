// Serves the table of routes, and the documents that describe it and the bus.
import type { FastifyInstance } from 'fastify';
import { API_LIMITS } from '../../../schemas/requests/rest.js';
import { asyncApi } from '../../../schemas/documents/asyncapi.js';
import { MergeConflictError } from '../../client/index.js';
import { sendError, statusOf } from '../errors.js';
import type { ApiDeps } from '../deps.js';
import { Budget } from '../http/budget.js';
import { admitRequest } from './request-context.js';
import { openApi } from './openapi.js';
import { ROUTES } from './table.js';

export function serveApi(app: FastifyInstance, deps: ApiDeps): void {
  // A route reads its own body, once the token has been checked.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', (_request, _body, done) => done(null));
  app.setErrorHandler((error, request, reply) => {
    if (error instanceof MergeConflictError)
      void reply.code(statusOf(error)).send({ ok: false, error: error.toJSON(), conflicts: error.conflicts });
    else sendError(error, request, reply);
  });

  const budgets = {
    bytes: new Budget(API_LIMITS.heldBytes, 'bytes of requests'),
    streams: new Budget(API_LIMITS.streams, 'streams'),
  };
  for (const route of ROUTES)
    app.route({
      method: route.method,
      url: route.path.replace(/\{(\w+)\}/g, ':$1'),
      exposeHeadRoute: false,
      async handler(request, reply) {
        await route.run(await admitRequest(route, { request, reply, budgets }, deps));
        return reply;
      },
    });

  serveDocument(app, '/openapi.json', () => openApi(ROUTES));
  serveDocument(app, '/asyncapi.json', asyncApi);
}

/** The document is built at the first request for it, and needs no token. */
function serveDocument(app: FastifyInstance, path: string, build: () => unknown): void {
  let text: string | undefined;
  app.get(path, (_request, reply) => reply.type('application/json').send((text ??= JSON.stringify(build()))));
}
