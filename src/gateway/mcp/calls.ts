// An MCP client cancels a request that takes a minute. So a call that is not done in time answers with a handle,
// and its work goes on here until the model asks for the result.
import { randomBytes } from 'node:crypto';
import { after } from '../../../schemas/values/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import { quote } from '../../../schemas/parsing/parse.js';
import type { Result } from './tool.js';

const MOST_RUNNING = 64;
/** How many results are kept for calls that answered with a handle. */
const MOST_ENDED = 256;

type Work = (signal: AbortSignal, report: (soFar: () => Result) => void) => Promise<Result>;

interface Call {
  handle: string;
  tool: string;
  stopping: AbortController;
  outcome: Promise<Result>;
  soFar?: () => Result;
}

export class Calls {
  readonly #running = new Map<string, Call>();
  /** Oldest first. */
  readonly #ended = new Map<string, Call>();

  /** With a `waitMs` of null, no call gives a handle. */
  constructor(private readonly waitMs: number | null) {}

  /** Gives the result or a handle. Until then, the client can stop the work by cancelling its `request`. */
  async start(tool: string, request: AbortSignal, work: Work): Promise<Result> {
    request.throwIfAborted();
    if (this.#running.size >= MOST_RUNNING) {
      const [oldest] = this.#running.keys();
      const remedy = `Use wait_for_call or cancel_call on one. The oldest is ${oldest ?? ''}.`;
      throw new TorporError('queue_full', `${MOST_RUNNING} calls are still running. ${remedy}`);
    }
    const [handle, stopping] = [`call-${randomBytes(5).toString('hex')}`, new AbortController()];
    const outcome = Promise.resolve()
      .then(() => work(stopping.signal, (soFar) => (call.soFar = soFar)))
      .finally(() => this.#running.delete(handle));
    const call: Call = { handle, tool, stopping, outcome };
    this.#running.set(handle, call);

    const cancel = (): void => stop(call);
    request.addEventListener('abort', cancel);
    const result = await this.#inTime(call).finally(() => request.removeEventListener('abort', cancel));
    if (result) return result;
    const keep = (): void => this.#keep(call);
    outcome.then(keep, keep);
    return handleOf(call);
  }

  /** Gives what the call would have given, or its handle again. It can be repeated, and never stops the work. */
  async wait(handle: string): Promise<Result> {
    const call = this.#find(handle);
    return (await this.#inTime(call)) ?? handleOf(call);
  }

  /** Gives the call's own outcome if that came first. */
  async cancel(handle: string): Promise<Result> {
    const call = this.#find(handle);
    if (this.#running.has(handle)) stop(call);
    return this.wait(handle).catch((error: unknown) => {
      if (!call.stopping.signal.aborted) throw error;
      return { ...call.soFar?.(), cancelled: true };
    });
  }

  async stopAll(): Promise<void> {
    for (const call of this.#running.values()) stop(call);
    await this.settled();
  }

  /** Waits for the calls that are running now. */
  async settled(): Promise<void> {
    await Promise.allSettled([...this.#running.values()].map(({ outcome }) => outcome));
  }

  async #inTime({ outcome }: Call): Promise<Result | undefined> {
    let cancelTimer: (() => void) | undefined;
    const late = new Promise<undefined>((resolve) => {
      if (this.waitMs !== null) cancelTimer = after(this.waitMs, () => resolve(undefined));
    });
    return Promise.race([outcome, late]).finally(() => cancelTimer?.());
  }

  #keep(call: Call): void {
    this.#ended.set(call.handle, call);
    const [oldest = ''] = this.#ended.keys();
    if (this.#ended.size > MOST_ENDED) this.#ended.delete(oldest);
  }

  #find(handle: string): Call {
    const call = this.#running.get(handle) ?? this.#ended.get(handle);
    if (call) return call;
    throw new TorporError(
      'not_found',
      `There is no call ${quote(handle)}. The server keeps the last ${MOST_ENDED} until it is restarted. Look at the VM to see what was done.`,
    );
  }
}

function stop({ stopping }: Call): void {
  stopping.abort(new TorporError('cancelled', 'The call was cancelled.'));
}

function handleOf({ handle, tool, soFar }: Call): Result {
  const note = `This ${tool} is still running. Do not repeat it: give "call" to wait_for_call to get its result.`;
  return { running: true, call: handle, note, ...soFar?.() };
}
