import { addAbortListener } from 'node:events';
import type { Cause } from '../../../../schemas/records/cause.js';
import { setLongTimeout } from '../../../../schemas/values/duration.js';
import { HEADER, type HeaderList } from '../../../../schemas/values/headers.js';
import type { Connection } from '../../connection/connection.js';
import { asDenial } from '../../connection/refusals.js';
import type { StreamBudget } from '../../storage/budget.js';
import { fromHeaders, lastMessage } from '../../storage/messages.js';
import { type Content, encodeJson } from '../../stored.js';
import { STREAM } from '../../streams/definitions.js';
import { subjects } from '../../streams/subjects.js';
import type { Refusal } from './dead-letters.js';
import { budgetOf, type ResponseKind, ResponseSlot, STREAM_OF } from './response-slot.js';

export type { StreamBudget };

/** Nobody hears a response that is published during an outage, so the stream is also read this often. */
const POLL_MS = 1000;

interface WaitOptions {
  name: string;
  id: string;
  timeoutMs: number;
  signal?: AbortSignal | undefined;
}

/** The results of commands, or the replies to messages. `name` is that of the VM, snapshot or template addressed. */
export class Responses {
  constructor(
    private readonly bus: Connection,
    private readonly kind: ResponseKind,
  ) {}

  /** The place of one request's response, for the host that handles the request. */
  slot(name: string, cause: Cause): ResponseSlot {
    return new ResponseSlot(this.bus, this.kind, name, cause);
  }

  /** A VM's owner keeps one of these and passes it to `settle`, which saves a read for each response. */
  budget(name: string): StreamBudget {
    return budgetOf(this.bus, this.kind, name);
  }

  find(name: string, id: string): Promise<Content | undefined> {
    return lastMessage(this.bus, STREAM[STREAM_OF[this.kind]], subjects[this.kind](name, id));
  }

  /** For a sender: listens for the response, and then calls `send`. Returns undefined if none came in time. */
  async wait(
    { name, id, timeoutMs, signal }: WaitOptions,
    send: () => Promise<void>,
  ): Promise<Content | undefined> {
    const subject = subjects[this.kind](name, id);
    const signals = signal ? [this.bus.closed, signal] : [this.bus.closed];
    for (const each of signals) each.throwIfAborted();
    let finish!: (response?: Content | Error) => void;
    const finished = new Promise<Content | Error | undefined>((resolve) => (finish = resolve));
    const subscription = this.bus.nc.subscribe(subject, {
      callback: (error, message) => {
        const denial = asDenial(error);
        if (denial) finish(denial);
        else if (!error) finish({ headers: fromHeaders(() => message.headers), data: message.data });
      },
    });
    const listeners = signals.map((each) => addAbortListener(each, () => finish()));
    try {
      await send();
      const poll = setInterval(() => {
        // A read that fails is made up for by the next.
        this.find(name, id).then(
          (stored) => stored && finish(stored),
          () => undefined,
        );
      }, POLL_MS);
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
  constructor(bus: Connection) {
    super(bus, 'reply');
  }

  /** Stores an error as a message's reply, unless the message has a reply already. */
  refuse(
    { vm, cause, error, attempts }: Refusal,
    headers: HeaderList = [],
    budget?: StreamBudget,
  ): Promise<void> {
    const own: HeaderList = [
      [HEADER.error, error.code],
      [HEADER.contentType, 'application/json'],
      [HEADER.attempt, String(attempts)],
    ];
    return this.slot(vm, cause).settle(encodeJson(error), [...own, ...headers], budget);
  }
}
