// Every write to a stream passes here, so that no write is reported as stored too early.
import type { JetStreamClient } from '@nats-io/jetstream';

export type JetStreamWriter = Pick<JetStreamClient, 'publish' | 'consumers'>;

/** The write may or may not be stored in the end, as after a time-out, so `Connection.call` tries it again. */
export class NotStoredError extends Error {
  override message = 'an earlier try at this write has not been stored yet';
}

/**
 * The leader of a stream notes a message's id before it replicates the message. Before 2.11 it answers a retry in
 * that time as a duplicate with the sequence 0, although the message may never be stored. It gives the id its real
 * sequence only once most servers have the message, so any other sequence is a true receipt.
 */
export function withTrueReceipts(js: JetStreamClient): JetStreamWriter {
  return {
    consumers: js.consumers,
    async publish(...args) {
      const receipt = await js.publish(...args);
      if (!(receipt.seq > 0)) throw new NotStoredError();
      return receipt;
    },
  };
}
