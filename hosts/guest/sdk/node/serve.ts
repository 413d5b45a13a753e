import { AgentError, type Body, call, exchange, pathOf, refusalIn, requestOf } from './api.js';
import { currentMessage } from './actions.js';
import type { Exchange, Response } from './connection.js';
import { afterHooks, afterListening, type Cancel, listen, onCancel } from './lifecycle.js';
import { Message } from './message.js';

const NEXT = requestOf('GET', '/next');
const HOLD_TTL = '1m';
const HOLD_RENEW_MS = 20_000;

/** A handler returns the reply. If it throws, the attempt fails. An error with `retry: false` prevents further attempts. */
// eslint-disable-next-line @typescript-eslint/no-invalid-void-type
export type Handler = (message: Message) => Body | void | Promise<Body | void>;

/** Handles this VM's messages, one at a time, for ever. */
export function serve(handler: Handler): Promise<never> {
  return new Promise((_, reject) => {
    /** The message in progress, and those that are set aside. */
    const cancellations = new Map<string, () => AbortController>();
    let isAsking = true;
    /** A cancel can arrive before its message does. */
    let early: Cancel | undefined;
    /** A cancel can also arrive after its handler has ended. These ids have ended since the last message was taken. */
    let ended: string[] = [];
    const abort = ({ id, reason }: Cancel): void => {
      const cancellation = cancellations.get(id);
      if (cancellation)
        cancellation().abort(new AgentError('cancelled', `The message was cancelled (${reason}).`));
      else if (!ended.includes(id)) early = { id, reason };
    };
    const take = (response: Response): void => {
      const refusal = refusalIn(response);
      if (refusal) return reject(refusal);
      let controller: AbortController | undefined;
      const cancellation = (): AbortController => (controller ??= new AbortController());
      const message = new Message(response, cancellation, ask);
      cancellations.set(message.id, cancellation);
      isAsking = false;
      if (early?.id === message.id) abort(early);
      early = undefined;
      ended = [];
      afterHooks(() =>
        handle(message, handler, (request) => {
          if (cancellations.get(message.id) === cancellation) cancellations.delete(message.id);
          ended.push(message.id);
          afterListening(() => answer(message, request));
        }),
      );
    };
    const ask = (): void => {
      if (!isAsking) exchange(next);
      isAsking = true;
    };
    // One write answers a message and asks for the next.
    const answer = (message: Message, request: Exchange['request']): void => {
      const resolve = (response: Response): void => {
        const refusal = refusalIn(response);
        if (refusal) report(message, refusal);
      };
      if (isAsking) exchange({ request, resolve, reject });
      else exchange({ request, resolve, reject }, next);
      isAsking = true;
    };
    const next = { request: NEXT, resolve: take, reject };
    onCancel(abort);
    listen().then(() => exchange(next), reject);
  });
}

/** Gives `done` the request that answers the message or fails it. A handler that needs no promise is given none. */
function handle(message: Message, handler: Handler, done: (request: Exchange['request']) => void): void {
  const context: { id: string | undefined } = { id: message.id };
  const end = (request: Exchange['request']): void => {
    context.id = undefined;
    done(request);
  };
  const fail = (error: unknown): void => end(failureOf(message, error));
  // A message's id needs no escaping.
  const replyOf = (body: Awaited<ReturnType<Handler>>): Exchange['request'] =>
    requestOf('POST', `/reply/${message.id}`, { body: body ?? undefined });
  let reply: Exchange['request'];
  try {
    const answer = currentMessage.run(context, handler, message);
    if (isThenable(answer)) return void Promise.resolve(answer).then(replyOf).then(end, fail);
    reply = replyOf(answer);
  } catch (error) {
    return fail(error);
  }
  end(reply);
}

function isThenable(value: unknown): value is PromiseLike<Awaited<ReturnType<Handler>>> {
  return typeof value === 'object' && value !== null && 'then' in value && typeof value.then === 'function';
}

function failureOf(message: Message, error: unknown): Exchange['request'] {
  report(message, error);
  const code = error instanceof AgentError ? error.code : undefined;
  const isFinal =
    code === 'effect_unknown' ||
    code === 'too_large' ||
    (error instanceof Error && 'retry' in error && error.retry === false);
  const failure = { body: String(error).slice(0, 10_000), query: { retry: String(!isFinal) } };
  return requestOf('POST', pathOf('fail', message.id), failure);
}

function report({ id, signal }: Message, error: unknown): void {
  const isCancelled = signal.aborted || (error instanceof AgentError && error.code === 'cancelled');
  if (!isCancelled) console.error(`The message ${id} failed:`, error);
}

let holdCount = 0;

/** Keeps the VM awake until `work` ends. Call it before the message that starts the work is answered. */
export async function hold<T>(work: () => T | Promise<T>): Promise<T> {
  const path = pathOf('holds', `node-${process.pid}-${++holdCount}`);
  const renew = (): Promise<unknown> => call('PUT', path, { query: { ttl: HOLD_TTL } });
  await renew();
  const timer = setInterval(() => void renew().catch(console.error), HOLD_RENEW_MS);
  try {
    return await work();
  } finally {
    clearInterval(timer);
    await call('DELETE', path);
  }
}

/** Asks the VM to hibernate as soon as it has no work, whatever its keepalive. This call returns at once. */
export async function sleep(): Promise<void> {
  await call('POST', '/sleep');
}
