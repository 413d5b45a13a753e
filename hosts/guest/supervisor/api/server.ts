import { chmodSync } from 'node:fs';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { TorporError, toTorporError } from '../../../../schemas/errors.js';
import type { Core } from '../core.js';
import { HANDLED, type Routes } from './call.js';
import { JOURNAL_ROUTES } from './journal.js';
import { LIFECYCLE_ROUTES } from './lifecycle.js';
import { MESSAGE_ROUTES } from './messages.js';

const ROUTES: Routes = { ...MESSAGE_ROUTES, ...LIFECYCLE_ROUTES, ...JOURNAL_ROUTES };
const STATUS: Record<string, number | undefined> = {
  invalid_request: 400,
  not_found: 404,
  conflict: 409,
  cancelled: 409,
  interrupted: 409,
  too_large: 413,
  queue_full: 429,
  unsupported: 501,
};

/** The HTTP interface that the agent speaks. */
export function serveAgentApi(core: Core, socket: string): Promise<Server> {
  // An agent may wait for days, and sleep in between, so no connection ever times out.
  const options = {
    keepAliveTimeout: 0,
    requestTimeout: 0,
    headersTimeout: 0,
    connectionsCheckingInterval: 2 ** 30,
  };
  const server = createServer({ ...options, requireHostHeader: false }, (request, response) => {
    response.sendDate = false;
    route(core, request, response).then(
      (result) => {
        if (result === undefined) response.writeHead(204).end();
        else if (result !== HANDLED) sendJson(response, 200, result);
      },
      (thrown: unknown) => {
        const error = toTorporError(thrown);
        sendJson(response, STATUS[error.code] ?? 500, error);
      },
    );
  });
  return new Promise((resolve, reject) => {
    server.once('error', reject).listen(socket, () => {
      chmodSync(socket, 0o666);
      resolve(server);
    });
  });
}

async function route(core: Core, request: IncomingMessage, response: ServerResponse): Promise<unknown> {
  const [, name = '', argument, query = ''] =
    /^\/(\w+)(?:\/([^?]+))?(?:\?(.*))?$/.exec(request.url ?? '') ?? [];
  const handle = ROUTES[`${request.method ?? ''} /${name}${argument === undefined ? '' : '/*'}`];
  if (!handle)
    throw new TorporError('not_found', `There is no such call. They are: ${Object.keys(ROUTES).join(', ')}.`);
  return await handle({
    core,
    request,
    response,
    argument: decode(argument ?? ''),
    query: new URLSearchParams(query),
  });
}

function decode(argument: string): string {
  try {
    return decodeURIComponent(Buffer.from(argument, 'latin1').toString());
  } catch {
    throw new TorporError('invalid_request', 'The path has a stray "%". Write it as "%25".');
  }
}

function sendJson(response: ServerResponse, status: number, value: unknown): void {
  response.statusCode = status;
  response.setHeader('Content-Type', 'application/json').end(`${JSON.stringify(value)}\n`);
}
