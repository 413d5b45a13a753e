// Lets one VM's owner run a command on another VM. It sends what any client would, so it needs no shared host.
import { z } from 'zod';
import type { CommandBody, CommandSubject } from '../../../../../schemas/commands/table.js';
import { TorporError } from '../../../../../schemas/errors.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import { HEADER, type HeaderList } from '../../../../../schemas/values/headers.js';
import { unwrap } from '../../../../../src/bus/connection/rpc.js';
import { encodeJson } from '../../../../../src/bus/stored.js';
import type { ActorServices, BusWith } from '../../actor-services.js';

/** With the same id, a repeat after a crash gets the first result. Throws when the host begins to stop. */
export async function askOwner<S extends CommandSubject>(
  { bus, stopping }: Pick<ActorServices, 'stopping'> & BusWith<'commands' | 'results'>,
  subject: S,
  body: CommandBody<S> & { vm: string },
  { id, traceparent, timeoutMs }: Pick<Cause, 'id' | 'traceparent'> & { timeoutMs: number },
): Promise<unknown> {
  const headers: HeaderList = [[HEADER.id, id]];
  if (traceparent !== undefined) headers.push([HEADER.traceparent, traceparent]);
  const result = await bus.results.wait({ name: body.vm, id, timeoutMs, signal: stopping }, () =>
    bus.commands.submit(subject, encodeJson(body), headers),
  );
  if (result) return unwrap(result.data, z.object({}), `result of ${subject}`);
  const message = `${body.vm} did not answer ${subject} within ${timeoutMs / 1000} s. See "torpor vm show ${body.vm}", and try again.`;
  throw new TorporError('timeout', message);
}
