import { addAbortListener } from 'node:events';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import { UsedId } from '../../../../schemas/records/agent.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { type Position, positionOf } from '../../../../schemas/records/position.js';
import { setLongTimeout } from '../../../../schemas/values/duration.js';
import { HEADER, type HeaderList } from '../../../../schemas/values/headers.js';
import { asDenial } from '../../connection/refusals.js';
import type { StreamBudget } from '../../storage/budget.js';
import { fromHeaders } from '../../storage/stream.js';
import { type Content, encodeJson } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';
import type { Refusal } from './dead-letters.js';
import { budgetOf, JSON_TYPE, ResponseSlot, type ResponseStreams } from './response-slot.js';

export type { StreamBudget };

/** A subscription misses a response that is published during an outage, so the stream is also read this often. */
const POLL_MS = 1000;

interface WaitOptions {
  name: string;
  id: string;
  timeoutMs: number;
  signal?: AbortSignal | undefined;
}

/** The results of commands, or the replies to messages. `name` is that of the VM, snapshot or template addressed. */
export class Responses {
  constructor(private readonly streams: ResponseStreams) {}

  /** The place of one request's response, for the host that handles the request. */
  slot(name: string, cause: Cause): ResponseSlot {
    return new ResponseSlot(this.streams, name, cause);
  }

  /** A VM's owner keeps one of these and passes it to `settle`, which saves a read for each response. */
  budget(name: string): StreamBudget {
    return budgetOf(this.streams, name);
  }

  find(name: string, id: string): Promise<Content | undefined> {
    return this.streams.responses.last(subjects[this.streams.kind](name, id));
  }

  /** Where the request was stored that has used this id. The bus knows that even after its response has been removed. */
  async requestThatUsed(name: string, id: string): Promise<Position | undefined> {
    const stored = await this.streams.ids.last(subjects.usedId(this.streams.kind, name, id));
    return stored && positionOf(parseStored(UsedId, stored.data, 'record of an id').receipt);
  }

  /** For a sender: listens for the response, and then calls `send`. Returns undefined if none came in time. */
  async wait(options: WaitOptions, send: () => Promise<unknown>): Promise<Content | undefined> {
    const { name, id, timeoutMs, signal } = options;
    const { bus } = this.streams.responses;
    const subject = subjects[this.streams.kind](name, id);
    const signals = signal ? [bus.closed, signal] : [bus.closed];
    for (const each of signals) each.throwIfAborted();
    let finish!: (response?: Content | Error) => void;
    const finished = new Promise<Content | Error | undefined>((resolve) => (finish = resolve));
    const subscription = bus.nc.subscribe(subject, {
      callback: (error, message) => {
        const denial = asDenial(error);
        if (denial) finish(denial);
        else if (!error) finish({ headers: fromHeaders(() => message.headers), data: message.data });
      },
    });
    const listeners = signals.map((each) => addAbortListener(each, () => finish()));
    try {
      await send();
      // A failed read is harmless: the next poll reads again.
      const readStored = (): Promise<Content | undefined> => this.find(name, id).catch(() => undefined);
      const poll = setInterval(() => void readStored().then((stored) => stored && finish(stored)), POLL_MS);
      const cancelTimeout = setLongTimeout(timeoutMs, () => finish());
      const response = await finished;
      clearInterval(poll);
      cancelTimeout();
      if (response instanceof Error) throw response;
      if (!response) for (const each of signals) each.throwIfAborted();
      return response;
    } finally {
      subscription.unsubscribe();
      for (const listener of listeners) listener[Symbol.dispose]();
    }
  }
}

export class Replies extends Responses {
  /** Stores an error as a message's reply, unless the message has a reply already. */
  refuse(refusal: Refusal, headers: HeaderList = [], budget?: StreamBudget): Promise<void> {
    const { vm, cause, error, attempts } = refusal;
    const own: HeaderList = [[HEADER.error, error.code], ...JSON_TYPE, [HEADER.attempt, String(attempts)]];
    return this.slot(vm, cause).settle(encodeJson(error), [...own, ...headers], budget);
  }
}
