// Lets one VM's owner run a command on another VM. It sends what any client would, so it needs no shared host.
import { z } from 'zod';
import type { CommandBody, CommandSubject } from '../../../../../schemas/commands/table.js';
import { TorporError } from '../../../../../schemas/errors.js';
import type { EventCause } from '../../../../../schemas/records/cause.js';
import { unwrap } from '../../../../../src/bus/connection/rpc.js';
import { encodeJson, headersFor } from '../../../../../src/bus/stored.js';
import type { ActorServices, BusWith } from '../../actor-services.js';

/** With the same id, a repeat after a crash gets the first result. Throws when the host begins to stop. */
export async function askOwner<S extends CommandSubject, Result = object>(
  { bus, stopping }: Pick<ActorServices, 'stopping'> & BusWith<'commands' | 'results'>,
  subject: S,
  body: CommandBody<S> & { vm: string },
  { timeoutMs, ...cause }: EventCause & { timeoutMs: number },
  schema = z.object({}) as z.ZodType as z.ZodType<Result>,
): Promise<Result> {
  const { id } = cause;
  const result = await bus.results.wait({ name: body.vm, id, timeoutMs, signal: stopping }, () =>
    bus.commands.submit(subject, encodeJson(body), headersFor(cause)),
  );
  if (result) return unwrap(result.data, schema, `result of ${subject}`);
  const message = `${body.vm} did not answer ${subject} within ${timeoutMs / 1000} s. See "torpor vm show ${body.vm}", and try again.`;
  throw new TorporError('timeout', message);
}
