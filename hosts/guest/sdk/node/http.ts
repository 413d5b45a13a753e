// Starts an HTTP app, and posts each message to it. It is `torpor-http` under `torpor try`; a guest uses
// hosts/guest/init/tools/http.c, which gives the reasons for these rules. One suite of tests runs on both.
// There are two versions because a guest's image may have no Node, and the C program runs only on Linux.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { connect, type Socket } from 'node:net';
import { finished } from 'node:stream/promises';
import { setTimeout } from 'node:timers/promises';
import { LIMITS } from '../../../../schemas/limits.js';
import type { Message } from './message.js';
import { serve } from './serve.js';

const REOPEN_MS = 20_000;
const FIRST_ACCEPT_MS = 20_000;
const CONNECT_PAUSE_MS = 50;
const EXIT_WAIT_MS = 1000;
const CRASH_WAIT_MS = 500;
const USUAL_PAUSE_S = 1;
const LONGEST_PAUSE_S = 60;
const EXCERPT_BYTES = 10_000;
const MAX_HEAD_BYTES = 1024 * 1024;
const DROPPED = /^(host|expect|accept-encoding|proxy(-.*)?|torpor_.*)$/;

const [port = '', path = '', program = '', ...args] = process.argv.slice(2);

/** The library reports an error with `String`, which would add the name of the class. */
class Failure extends Error {
  constructor(
    message: string,
    readonly retry: boolean,
  ) {
    super(message);
    this.stack = message;
  }

  override toString(): string {
    return this.message;
  }
}

function quit(line: string, exitCode: number): never {
  console.error(`torpor: ${line}`);
  process.exit(exitCode);
}

function startApp(): ChildProcess {
  const app = spawn(program, args, { stdio: 'inherit' });
  app.once('error', (error) => quit(`cannot run ${program}: ${error.message}`, 127));
  app.once('exit', (exitCode, signal) => {
    // An app may answer and then exit, and that answer counts.
    void setTimeout(EXIT_WAIT_MS / 4).then(() => {
      if (signal) process.kill(process.pid, signal);
      process.exit(exitCode ?? 1);
    });
  });
  return app;
}

async function tryConnect(host: string): Promise<Socket | undefined> {
  const socket = connect(Number(port), host);
  return once(socket, 'connect').then(
    () => socket,
    () => undefined,
  );
}

async function connectToApp(limitMs: number): Promise<Socket> {
  for (const endMs = performance.now() + limitMs; performance.now() < endMs;) {
    const socket = (await tryConnect('127.0.0.1')) ?? (await tryConnect('::1'));
    if (socket) return socket;
    await setTimeout(CONNECT_PAUSE_MS);
  }
  return quit(`the app has not listened on port ${port} for ${limitMs / 1000} s`, 1);
}

/** A server closes a connection that has no request only once it has loaded its app. */
async function awaitServing(): Promise<void> {
  const socket = await connectToApp(Infinity);
  const closed = once(socket.end().resume(), 'close').catch(() => setTimeout(EXIT_WAIT_MS));
  await Promise.race([closed, setTimeout(FIRST_ACCEPT_MS)]);
  socket.destroy();
}

/** Stops reading once the body is larger than any answer may be. */
async function post(socket: Socket, message: Message): Promise<{ response: IncomingMessage; body: Buffer }> {
  const passed = Object.entries(message.headers)
    .filter(([name]) => !DROPPED.test(name))
    .map(([name, value = '']): [string, string] => [name, Buffer.from(value).toString('latin1')]);
  const own = { host: `localhost:${port}`, 'accept-encoding': 'identity', connection: 'close' };
  const headers = { ...Object.fromEntries(passed), ...own };
  const createConnection = (): Socket => socket;
  const posting = request({ method: 'POST', path, headers, createConnection, maxHeaderSize: MAX_HEAD_BYTES });
  // An app may refuse a request without reading all of it. Its response then says why.
  const sent = finished(posting.end(message.data)).catch(() => undefined);
  const [response] = (await once(posting, 'response')) as [IncomingMessage];
  const pieces: Buffer[] = [];
  let size = 0;
  for await (const piece of response as AsyncIterable<Buffer>) {
    pieces.push(piece);
    if ((size += piece.length) > LIMITS.replyBytes) break;
  }
  const status = response.statusCode ?? 0;
  if (status !== 204 && !response.headers['content-length'] && !response.headers['transfer-encoding']) {
    // This process ends soon after the app, so the answer of an app that has exited must not wait.
    await Promise.race([exited, setTimeout(CRASH_WAIT_MS)]);
    if (app.signalCode ?? app.exitCode) throw new Error('The app has crashed, so the body may be cut short.');
  }
  if (status < 300) await sent;
  return { response, body: Buffer.concat(pieces) };
}

async function answerTo(message: Message): Promise<Buffer> {
  const socket = await connectToApp(REOPEN_MS);
  const { response, body } = await post(socket, message)
    .finally(() => socket.destroy())
    .catch(async () => {
      await setTimeout(EXIT_WAIT_MS);
      throw new Failure(`The app gave no whole HTTP response to POST ${path}.`, true);
    });
  const { statusCode: status = 0, headers } = response;
  const {
    'content-encoding': encoding = 'identity',
    'retry-after': retryAfter = '',
    location = '',
  } = headers;
  const isPlain = encoding.toLowerCase() === 'identity';
  if (status < 300 && isPlain) return body;

  const start = `The app answered POST ${path} with ${status}`;
  if (status < 300)
    throw new Failure(
      `${start} in the encoding "${encoding}". Have it obey "Accept-Encoding: identity".`,
      false,
    );
  if (status < 400)
    throw new Failure(
      `${start}, a redirect to "${location}". Redirects are not followed, so check "http.path".`,
      false,
    );
  if (status === 429 || status === 503) {
    const seconds = Math.min(/^\d+$/.test(retryAfter) ? Number(retryAfter) : USUAL_PAUSE_S, LONGEST_PAUSE_S);
    // A cancel ends the pause.
    await setTimeout(seconds * 1000, undefined, { signal: message.signal }).catch(() => undefined);
  }
  const excerpt = isPlain ? body.toString('utf8', 0, EXCERPT_BYTES) : '';
  const mayRetry = status >= 500 || status === 408 || status === 429;
  throw new Failure(excerpt ? `${start}: ${excerpt}` : `${start}.`, mayRetry);
}

// Without a VM, the app shares its ports with every other program here. Messages must not go to one of those.
if ((await tryConnect('127.0.0.1')) ?? (await tryConnect('::1')))
  quit(`another program listens on port ${port} already. Stop it, or give the app another port`, 1);
const app = startApp();
const exited = new Promise((resolve) => app.once('exit', resolve));
await awaitServing();
await serve(answerTo);
