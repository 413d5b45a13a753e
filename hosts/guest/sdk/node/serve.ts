import { AgentError, type Body, call, exchange, pathOf, requestOf } from './api.js';
import { currentMessage } from './actions.js';
import type { Response } from './connection.js';
import { type Cancel, hooksDone, hooksInForce, listen, onCancel } from './lifecycle.js';
import { Message } from './message.js';

const NEXT = requestOf('GET', '/next');
const HOLD_TTL = '1m';
const HOLD_RENEW_MS = 20_000;

/** A handler returns the reply. If it throws, the attempt fails. An error with `retry: false` prevents further attempts. */
// eslint-disable-next-line @typescript-eslint/no-invalid-void-type
export type Handler = (message: Message) => Body | void | Promise<Body | void>;

/** Handles this VM's messages, one at a time, for ever. */
export async function serve(handler: Handler): Promise<never> {
  let latest: { id: string; cancellation: AbortController } | undefined;
  /** A cancel can arrive before its message does. */
  let early: Cancel | undefined;
  const abort = ({ id, reason }: Cancel): void => {
    if (id === latest?.id)
      latest.cancellation.abort(new AgentError('cancelled', `The message was cancelled (${reason}).`));
    else early = { id, reason };
  };
  onCancel(abort);
  await listen();
  for (let [next] = exchange([NEXT]) as [Promise<Response>]; ;) {
    const cancellation = new AbortController();
    const message = new Message(await next, cancellation.signal);
    latest = { id: message.id, cancellation };
    if (early?.id === message.id) abort(early);
    early = undefined;
    await hooksDone();
    const answer = await handle(message, handler);
    await hooksInForce();
    // One write answers this message and asks for the next.
    const [answered, asked] = exchange([answer, NEXT]) as [Promise<Response>, Promise<Response>];
    answered.catch((error: unknown) => report(message, error));
    next = asked;
  }
}

/** Returns the request that answers the message or fails it. */
async function handle(message: Message, handler: Handler): Promise<Buffer> {
  const context: { id: string | undefined } = { id: message.id };
  try {
    const answer = await currentMessage.run(context, handler, message);
    return requestOf('POST', pathOf('reply', message.id), { body: answer ?? undefined });
  } catch (error) {
    report(message, error);
    const code = error instanceof AgentError ? error.code : undefined;
    const isFinal =
      code === 'effect_unknown' ||
      code === 'too_large' ||
      (error instanceof Error && 'retry' in error && error.retry === false);
    const failure = { body: String(error).slice(0, 10_000), query: { retry: String(!isFinal) } };
    return requestOf('POST', pathOf('fail', message.id), failure);
  } finally {
    context.id = undefined;
  }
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
