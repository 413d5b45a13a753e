// An MCP client cancels a request that takes a minute. So a call that is not done in time answers with a handle,
// and its work goes on here until the model asks for the result.
import { randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { TorporError } from '../../../schemas/errors.js';
import { quote } from '../../../schemas/parsing/parse.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import type { ToolResult } from './tool.js';

const MAX_RUNNING = 64;
/** How many results are kept for calls that answered with a handle. */
const MAX_ENDED = 256;

/** The work calls `report` with a function that gives its partial result, such as a command's output so far. */
type Work = (signal: AbortSignal, report: (soFar: () => ToolResult) => void) => Promise<ToolResult>;

interface Call {
  handle: string;
  tool: string;
  stopping: AbortController;
  outcome: Promise<ToolResult>;
  soFar?: () => ToolResult;
}

export class Calls {
  readonly #running = new Map<string, Call>();
  readonly #ended = new LRUCache<string, Call>({ max: MAX_ENDED });

  /** With a `waitMs` of null, no call answers with a handle. */
  constructor(private readonly waitMs: number | null) {}

  /** Returns the result, or a handle if the work takes too long. Until then, the client can stop the work by cancelling its `request`. */
  async start(tool: string, request: AbortSignal, work: Work): Promise<ToolResult> {
    request.throwIfAborted();
    if (this.#running.size >= MAX_RUNNING) {
      const [oldest] = this.#running.keys();
      const remedy = `Use wait_for_call or cancel_call on one. The oldest is ${oldest ?? ''}.`;
      throw new TorporError('queue_full', `${MAX_RUNNING} calls are still running. ${remedy}`);
    }
    const handle = `call-${randomBytes(5).toString('hex')}`;
    const stopping = new AbortController();
    const outcome = Promise.resolve()
      .then(() => work(stopping.signal, (soFar) => (call.soFar = soFar)))
      .finally(() => this.#running.delete(handle));
    const call: Call = { handle, tool, stopping, outcome };
    this.#running.set(handle, call);

    const cancel = (): void => stop(call);
    request.addEventListener('abort', cancel);
    const result = await this.#resultInTime(call).finally(() => request.removeEventListener('abort', cancel));
    if (result) return result;
    const keepResult = (): void => void this.#ended.set(handle, call);
    outcome.then(keepResult, keepResult);
    return stillRunningResult(call);
  }

  /** Returns the call's result, or its handle again. Waiting can be repeated, and never stops the work. */
  async wait(handle: string): Promise<ToolResult> {
    const call = this.#find(handle);
    return (await this.#resultInTime(call)) ?? stillRunningResult(call);
  }

  /** Stops the call. If it has already ended, its own result or error stands. */
  async cancel(handle: string): Promise<ToolResult> {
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

  async #resultInTime({ outcome }: Call): Promise<ToolResult | undefined> {
    let cancelTimer: (() => void) | undefined;
    const timedOut = new Promise<undefined>((resolve) => {
      if (this.waitMs !== null) cancelTimer = setLongTimeout(this.waitMs, () => resolve(undefined));
    });
    return Promise.race([outcome, timedOut]).finally(() => cancelTimer?.());
  }

  #find(handle: string): Call {
    const call = this.#running.get(handle) ?? this.#ended.peek(handle);
    if (call) return call;
    const message = `There is no call ${quote(handle)}. The server keeps the last ${MAX_ENDED} until it is restarted. Look at the VM to see what was done.`;
    throw new TorporError('not_found', message);
  }
}

function stop({ stopping }: Call): void {
  stopping.abort(new TorporError('cancelled', 'The call was cancelled.'));
}

function stillRunningResult({ handle, tool, soFar }: Call): ToolResult {
  const note = `This ${tool} is still running. Do not repeat it: give "call" to wait_for_call to get its result.`;
  return { running: true, call: handle, note, ...soFar?.() };
}
