// Server-sent events.
import { API_LIMITS, Count } from '../../../schemas/requests/rest.js';
import { TorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { type Answering, Outlet } from './outlet.js';

/** The status is held back this long, so that an early failure is an ordinary one. */
const OPENING_MS = 1000;
const HEADERS = { 'Content-Type': 'text/event-stream', 'X-Accel-Buffering': 'no' };

export const RESUMES = { 'Last-Event-ID': 'Go on after the event that had this id.' };

/** Resolves when there is room for the next. */
export type Send<Events> = <Name extends keyof Events & string>(
  name: Name,
  data: Events[Name],
  id?: number,
) => Promise<void>;

/** A failure after the stream has opened is its last event, `error`. */
export async function streamEvents<Events>(
  call: Answering,
  produce: (send: Send<Events>) => Promise<void>,
): Promise<void> {
  const outlet = new Outlet(call, HEADERS);
  const beat = (): void => {
    if (!call.reply.raw.writableNeedDrain) outlet.write(':\n\n').catch(() => undefined);
  };
  // A body that is still coming may yet be too slow or too large, which has a status of its own.
  const opening = setInterval(() => {
    if (!outlet.isOpen && call.request.raw.complete) beat();
  }, OPENING_MS);
  const beating = setInterval(() => {
    if (outlet.isOpen) beat();
  }, API_LIMITS.heartbeatMs);
  try {
    await produce((name, data, id) => outlet.write(frame(name, data, id)));
    outlet.end();
  } catch (thrown) {
    if (!outlet.isOpen) throw thrown;
    if (!(thrown instanceof TorporError)) call.request.log.error({ err: thrown }, 'A stream failed.');
    const error =
      thrown instanceof TorporError
        ? thrown
        : new TorporError('internal', "The stream failed. The gateway's log says why.");
    outlet.end(frame('error', { ok: false, error }));
  } finally {
    clearInterval(opening);
    clearInterval(beating);
  }
}

export function lastEventId({ request }: Pick<Answering, 'request'>): number | undefined {
  return parse(Count.optional(), request.headers['last-event-id'] || undefined, 'Last-Event-ID');
}

/** JSON has no line break, so no data can end an event or forge one. */
function frame(name: string, data: unknown, id?: number): string {
  return `event: ${name}\n${id === undefined ? '' : `id: ${id}\n`}data: ${JSON.stringify(data)}\n\n`;
}
