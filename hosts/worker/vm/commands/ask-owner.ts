// How one VM's owner has a command run on another VM. It sends what any client would, so it needs no shared host.
import type { z } from 'zod';
import type { CommandBody } from '../../../../schemas/commands/table.js';
import { TorporError } from '../../../../schemas/errors.js';
import { HEADER, type HeaderList } from '../../../../schemas/values/headers.js';
import type { Cause } from '../../../../schemas/records/vm.js';
import { encodeJson } from '../../../../src/bus/storage/messages.js';
import { unwrap } from '../../../../src/bus/connection/rpc.js';
import { STREAM } from '../../../../src/bus/streams/definitions.js';
import { subjects } from '../../../../src/bus/streams/subjects.js';
import { awaitOutcome, submitCommand } from '../../../../src/bus/submit.js';
import type { Services } from '../../services.js';

type Subject = 'snapshot.take' | 'vm.delete';

interface Question<Asked extends Subject, T> extends Pick<Cause, 'id' | 'traceparent'> {
  subject: Asked;
  body: CommandBody<Asked>;
  result: z.ZodType<T>;
  timeoutMs: number;
}

/** With the same id, a repeat after a crash gets the first result. It throws when the host begins to stop. */
export async function askOwner<Asked extends Subject, T>(
  { bus, stopping }: Services,
  { subject, body, result, id, traceparent, timeoutMs }: Question<Asked, T>,
): Promise<T> {
  const headers: HeaderList = [[HEADER.id, id]];
  if (traceparent !== undefined) headers.push([HEADER.traceparent, traceparent]);
  const heard = await awaitOutcome(
    bus,
    { stream: STREAM.results, subject: subjects.result(body.vm, id), timeoutMs, signal: stopping },
    () => submitCommand(bus, subject, encodeJson(body), headers),
  );
  if (heard) return unwrap(heard.data, result, `result of ${subject}`);
  throw new TorporError(
    'timeout',
    `${body.vm} did not answer ${subject} within ${timeoutMs / 1000} s. See "torpor vm show ${body.vm}", and try again.`,
  );
}
