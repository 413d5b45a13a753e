// Stores a sender's request, and turns the bus's refusals into errors that tell the sender what to do.
import { randomUUID } from 'node:crypto';
import { errors, type MsgHdrs } from '@nats-io/transport-node';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { HeaderList } from '../../../schemas/values/headers.js';
import type { Connection } from '../connection/connection.js';
import { isJetStreamError, isStreamFull } from '../connection/errors.js';
import { toHeaders } from './stream.js';

/** Signs a command or a message, and returns its sequence once the bus has stored it. */
export function submit(
  bus: Connection,
  subject: string,
  data: Uint8Array,
  headers: HeaderList,
  signal?: AbortSignal,
): Promise<number> {
  return store(bus, { subject, data }, () => bus.signer.sign({ subject, data, headers }), signal);
}

/** Stores a part of a large message. Only the message that names it is signed. */
export async function submitPart(
  bus: Connection,
  subject: string,
  data: Uint8Array,
  signal?: AbortSignal,
): Promise<void> {
  await store(bus, { subject, data }, () => Promise.resolve([]), signal);
}

function store(
  bus: Connection,
  { subject, data }: { subject: string; data: Uint8Array },
  makeHeaders: () => Promise<HeaderList>,
  signal: AbortSignal | undefined,
): Promise<number> {
  // Each try has the same id, so that a lost receipt does not store the request twice.
  const msgID = randomUUID();
  const publish = async (): Promise<number> => {
    const headers = toValidHeaders(await makeHeaders());
    const receipt = await bus.js.publish(subject, data, { msgID, headers }).catch((error: unknown) => {
      // A full stream is caught inside `bus.call`, which on a host would otherwise wait until there is space.
      if (!isStreamFull(error)) throw error;
      const message = `The bus refused ${subject} (${error.message}). Try again when the backlog has shrunk.`;
      throw new TorporError('queue_full', message);
    });
    return receipt.seq;
  };
  return bus.call(publish, signal).catch((error: unknown) => {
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
