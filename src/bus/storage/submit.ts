// Stores a sender's request, and turns the bus's refusals into errors that tell the sender what to do.
import { randomUUID } from 'node:crypto';
import { errors, type MsgHdrs } from '@nats-io/transport-node';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { HeaderList } from '../../../schemas/values/headers.js';
import type { Connection } from '../connection/connection.js';
import { isJetStreamError, isStreamFull } from '../connection/errors.js';
import { toHeaders } from './stream.js';

/** Returns once the bus has stored the request. */
export async function submit(
  bus: Connection,
  subject: string,
  data: Uint8Array,
  headers: HeaderList,
  signal?: AbortSignal,
): Promise<void> {
  // Each try has the same id, so that a lost receipt does not store the request twice.
  const options = { msgID: randomUUID(), headers: toValidHeaders(headers) };
  const publish = (): Promise<unknown> =>
    bus.js.publish(subject, data, options).catch((error: unknown) => {
      // A full stream is caught inside `bus.call`, which on a host would otherwise wait until there is space.
      if (!isStreamFull(error)) throw error;
      const message = `The bus refused ${subject} (${error.message}). Try again when the backlog has shrunk.`;
      throw new TorporError('queue_full', message);
    });
  await bus.call(publish, signal).catch((error: unknown) => {
    const isRefusedByClient = error instanceof errors.InvalidArgumentError && data.length > 0;
    if (!isRefusedByClient && !isJetStreamError(error, 'messageTooLarge')) throw error;
    throw new TorporError(
      'too_large',
      `The body has ${data.length} bytes, and the limit is ${LIMITS.messageBytes} bytes with its headers. Send a reference instead.`,
    );
  });
}

function toValidHeaders(headers: HeaderList): MsgHdrs {
  try {
    return toHeaders(headers);
  } catch (error) {
    throw new TorporError('invalid_request', `Invalid header: ${messageOf(error)}.`, { cause: error });
  }
}
