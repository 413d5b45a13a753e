// Carries one visit's request to the guest, and its response back.
import { type IncomingMessage, request as sendRequest } from 'node:http';
import pTimeout from 'p-timeout';
import { TorporError, toTorporError } from '../../../schemas/errors.js';
import { GuestCallError } from '../../../schemas/tunnel/results.js';
import type { Call } from '../../client/tunnel/call.js';
import { cutOff } from '../../http/cut-off.js';
import { flushHeaders, readingAllHeaders } from '../../http/headers.js';
import { closeAfterLinger } from '../errors.js';
import { GuestAgent, type GuestRequestOptions } from './guest-agent.js';
import type { GuestSocket } from './guest-socket.js';
import { headersForVisitor } from './headers.js';
import { brokenAnswer, cannotConnect, connectionLost, nothingListens, VisitError } from './pages.js';
import { atEnd, type Destination, type Visit } from './visit.js';
import { carryWebSocket } from './websocket.js';

const WAKE_MS = 60_000;
const MAX_RESPONSE_HEADER_BYTES = 64 * 1024;

interface Answer {
  response: IncomingMessage;
  /** What the guest has sent after a WebSocket's handshake. Undefined for any other response. */
  head?: Buffer;
}

export class GuestProxy {
  readonly #pooledAgent = new GuestAgent(true);
  readonly #oneShotAgent = new GuestAgent(false);

  /** Settles when the whole response has been passed on, or the WebSocket has ended. */
  async carry(visit: Visit, destination: Destination, headers: string[]): Promise<void> {
    const { request, response, ending } = visit;
    // A server may close an idle connection just as a request sets out on it. So only a request that is safe to send
    // again uses one.
    const answer = await this.#ask(visit, destination, headers, isRepeatable(visit));
    const { statusCode = 0, statusMessage, socket } = answer.response;
    try {
      if (statusCode === 101 && !answer.head) throw new Error('The server switched protocols unasked.');
      response.writeHead(statusCode, statusMessage, headersForVisitor(answer.response));
    } catch {
      socket.destroy();
      throw brokenAnswer(destination.port);
    }
    if (answer.head && visit.head) {
      flushHeaders(response);
      const guest = { socket: socket as unknown as GuestSocket, head: answer.head };
      return carryWebSocket({ socket: request.socket, head: visit.head }, guest, ending.signal);
    }
    // The headers of a stream go out at once, as its first data may take long.
    if (!('content-length' in answer.response.headers)) flushHeaders(response);
    if (!request.complete) closeAfterLinger(request, response);
    await new Promise<void>((resolve, reject) => {
      atEnd(visit, () => reject(ending.signal.reason as Error));
      answer.response.on('error', () => reject(brokenAnswer(destination.port)));
      answer.response.pipe(response).once('finish', resolve);
    });
  }

  close(): void {
    this.#pooledAgent.destroy();
  }

  #ask(visit: Visit, destination: Destination, headers: string[], mayReuse: boolean): Promise<Answer> {
    const { request, path, ending } = visit;
    const { vm, port, key } = destination;
    const options: GuestRequestOptions = {
      agent: mayReuse ? this.#pooledAgent : this.#oneShotAgent,
      host: `${vm} ${key}`,
      port,
      method: request.method,
      path,
      headers,
      maxHeaderSize: MAX_RESPONSE_HEADER_BYTES,
      dial: () => dial(destination, ending.signal),
    };
    return new Promise((resolve, reject) => {
      ending.signal.throwIfAborted();
      const sent = readingAllHeaders(sendRequest(options));
      let isSettled = false;
      let received: IncomingMessage | undefined;
      const settle = (answer: Answer | Promise<Answer>): void => {
        isSettled = true;
        resolve(answer);
      };
      const fail = (error?: Error): void => {
        // After an error, Node ends a body that has no length as if it were whole.
        if (error && received && !received.complete) {
          visit.notes.error = explain(error, port);
          cutOff(request);
        }
        if (isSettled) return;
        if (sent.reusedSocket && !ending.signal.aborted)
          return settle(this.#ask(visit, destination, headers, false));
        reject(explain(error, port));
      };
      atEnd(visit, () => {
        reject(ending.signal.reason as Error);
        if (!sent.writableEnded || !visit.response.writableFinished) sent.destroy();
      });
      sent.on('error', fail).on('close', fail);
      sent.on('response', (response) => settle({ response: (received = response) }));
      if (visit.head) sent.on('upgrade', (response, _socket, head) => settle({ response, head }));
      if (!hasBody(visit)) return void sent.end();
      sent.flushHeaders();
      request.pipe(sent);
    });
  }
}

/** The signal stops only the wake, as the connection may outlast this visit. */
async function dial(destination: Destination, signal: AbortSignal): Promise<Call> {
  const waking = new AbortController();
  const connecting = destination.connect(waking.signal);
  try {
    const message = new TorporError('timeout', `${destination.vm} did not wake in ${WAKE_MS / 1000} s.`);
    return await pTimeout(connecting, { milliseconds: WAKE_MS, message, signal });
  } catch (error) {
    waking.abort();
    throw error instanceof VisitError ? error : cannotConnect(toTorporError(error));
  }
}

function explain(error: Error | undefined, port: number): VisitError {
  if (error instanceof VisitError) return error;
  if (error instanceof GuestCallError && error.about === 'port')
    return error.errno === 'ECONNREFUSED' ? nothingListens(port) : brokenAnswer(port);
  return error instanceof TorporError ? connectionLost(error) : brokenAnswer(port);
}

function hasBody({ request: { headers } }: Visit): boolean {
  return 'transfer-encoding' in headers || Number(headers['content-length'] ?? 0) > 0;
}

function isRepeatable(visit: Visit): boolean {
  return ['GET', 'HEAD'].includes(visit.request.method ?? '') && !hasBody(visit) && !visit.head;
}
