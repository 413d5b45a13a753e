import { chmodSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { HEADER } from '../../../schemas/headers.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { TurnOutcome } from '../../channel/protocol.js';
import type { Turns } from './turns.js';

const SOCKET = '/run/torpor/api.sock';
const FINISH_ROUTE = /^\/(reply|fail)\/([^/?]+)(?:\?(.*))?$/;

/** The HTTP interface that the agent speaks. */
export function serveAgentApi(turns: Turns): Promise<void> {
  // An agent may wait for days, and sleep in between, so no connection ever times out.
  const options = {
    keepAliveTimeout: 0,
    requestTimeout: 0,
    headersTimeout: 0,
    connectionsCheckingInterval: 2 ** 30,
  };
  const server = createServer({ ...options, requireHostHeader: false }, (request, response) => {
    const url = request.url ?? '';
    const finish = FINISH_ROUTE.exec(url);
    if (request.method === 'GET' && /^\/next(\?|$)/.test(url)) {
      serveNext(turns, response);
    } else if (request.method === 'POST' && finish) {
      const [, verb, id = '', query] = finish;
      readBody(request, (body) => {
        serveFinish(turns, response, id, toOutcome(verb === 'reply', body, request, query));
      });
    } else {
      refuse(response, 404, 'not_found', 'The calls are GET /next, POST /reply/<id> and POST /fail/<id>.');
    }
  });
  return new Promise((resolve) => {
    server.listen(SOCKET, () => {
      chmodSync(SOCKET, 0o666);
      resolve();
    });
  });
}

function serveNext(turns: Turns, response: ServerResponse): void {
  const withdraw = turns.wait({
    give({ id, attempt, headers, body }) {
      const bytes = Buffer.from(body, 'base64');
      const own = [HEADER.id, id, HEADER.attempt, String(attempt), 'Content-Length', String(bytes.length)];
      response.sendDate = false;
      response.writeHead(200, [...own, ...headers.flat()]).end(bytes);
    },
    drop: () => response.destroy(),
  });
  response.once('close', withdraw);
}

function serveFinish(turns: Turns, response: ServerResponse, id: string, outcome: TurnOutcome): void {
  const status = turns.finish(id, outcome);
  if (status === 'unknown') {
    refuse(
      response,
      409,
      'conflict',
      'No message with this id is in progress. Use the Torpor-Id from GET /next.',
    );
  } else if (outcome.kind === 'failure' && outcome.code === 'too_large') {
    refuse(response, 413, outcome.code, outcome.message);
  } else {
    response.sendDate = false;
    response.writeHead(204, status === 'cancelled' ? { 'Torpor-Cancelled': 'true' } : {}).end();
  }
}

function toOutcome(
  isReply: boolean,
  body: Buffer | undefined,
  request: IncomingMessage,
  query = '',
): TurnOutcome {
  if (!body) {
    const message = `The agent's answer is over the limit of ${LIMITS.replyBytes} bytes. Answer with a reference instead.`;
    return { kind: 'failure', code: 'too_large', message, retry: false };
  }
  if (isReply) {
    const contentType = /^[ -~]{1,256}$/.exec(request.headers['content-type'] ?? '')?.[0];
    return { kind: 'reply', body: body.toString('base64'), contentType };
  }
  const message = body.toString().trim().slice(0, LIMITS.errorCharacters) || 'The agent failed the message.';
  return {
    kind: 'failure',
    code: 'agent_failed',
    message,
    retry: new URLSearchParams(query).get('retry') !== 'false',
  };
}

/** Gives undefined for a body over the limit, after reading it all so that the sender sees the refusal. */
function readBody(request: IncomingMessage, done: (body: Buffer | undefined) => void): void {
  const pieces: Buffer[] = [];
  let bytes = 0;
  request.on('data', (piece: Buffer) => {
    bytes += piece.length;
    if (bytes <= LIMITS.replyBytes) pieces.push(piece);
  });
  request.once('end', () => {
    done(bytes <= LIMITS.replyBytes ? Buffer.concat(pieces) : undefined);
  });
}

function refuse(response: ServerResponse, status: number, code: string, message: string): void {
  response.writeHead(status, { 'Content-Type': 'application/json' });
  response.end(`${JSON.stringify({ code, message, retryable: false })}\n`);
}
