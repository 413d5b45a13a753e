import { buffer } from 'node:stream/consumers';
import { AgentError, type Body, call, open, pathOf } from './api.js';
import { currentMessage } from './actions.js';
import { hooksDone, listen, onCancel } from './lifecycle.js';
import { Message } from './message.js';

const HOLD_TTL = '1m';
const HOLD_RENEW_MS = 20_000;

/** A handler returns the reply. If it throws, the attempt fails. An error with `retry: false` prevents further attempts. */
// eslint-disable-next-line @typescript-eslint/no-invalid-void-type
export type Handler = (message: Message) => Body | void | Promise<Body | void>;

/** Handles this VM's messages, one at a time, for ever. */
export async function serve(handler: Handler): Promise<never> {
  let cancellation = new AbortController();
  onCancel(({ reason }) => {
    cancellation.abort(new AgentError('cancelled', `The message was cancelled (${reason}).`));
  });
  await listen();
  for (;;) {
    // A cancel can arrive before its message does, so the controller is made before the message is asked for.
    cancellation = new AbortController();
    const response = await open('GET', '/next');
    const message = new Message(response.headers, await buffer(response), cancellation.signal);
    await hooksDone();
    await handle(message, handler);
  }
}

async function handle(message: Message, handler: Handler): Promise<void> {
  const context: { id: string | undefined } = { id: message.id };
  try {
    const answer = await currentMessage
      .run(context, async () => handler(message))
      .finally(() => (context.id = undefined));
    await call('POST', pathOf('reply', message.id), { body: answer ?? undefined });
  } catch (error) {
    const code = error instanceof AgentError ? error.code : undefined;
    if (!message.signal.aborted && code !== 'cancelled')
      console.error(`The message ${message.id} failed:`, error);
    const isFinal =
      code === 'effect_unknown' ||
      code === 'too_large' ||
      (error instanceof Error && 'retry' in error && error.retry === false);
    const failure = { body: String(error).slice(0, 10_000), query: { retry: String(!isFinal) } };
    await call('POST', pathOf('fail', message.id), failure).catch((refusal: unknown) => {
      // An answer that was too large has ended the message already.
      if (!(refusal instanceof AgentError)) throw refusal;
    });
  }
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
