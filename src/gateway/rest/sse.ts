// Sends a response as server-sent events, with heartbeats.
import type { z } from 'zod';
import { API_LIMITS, Count } from '../../../schemas/requests/rest.js';
import { TorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { note } from '../observe.js';
import { type ResponseContext, StreamedResponse } from './streamed-response.js';

/** The status is held back this long, so that an early failure gets an ordinary error response. */
const OPENING_MS = 1000;
const HEADERS = { 'Content-Type': 'text/event-stream', 'X-Accel-Buffering': 'no' };

export const RESUME_HEADER = { 'Last-Event-ID': 'Go on after the event that had this id.' };

/** Sends one event, and resolves when the connection can take the next. `Events` has the schema of each event's data. */
export type SendEvent<Events> = <Name extends keyof Events & string>(
  name: Name,
  data: z.output<Events[Name]>,
  id?: number,
) => Promise<void>;

/** A failure after the stream has opened is its last event, `error`. */
export async function streamEvents<Events>(
  context: ResponseContext,
  produce: (send: SendEvent<Events>) => Promise<void>,
): Promise<void> {
  const response = new StreamedResponse(context, HEADERS);
  const sendHeartbeat = (): void => {
    if (!context.reply.raw.writableNeedDrain) response.write(':\n\n').catch(() => undefined);
  };
  // A heartbeat opens the stream with status 200. That waits for the whole body, which may yet be refused with 408 or 413.
  const openTimer = setInterval(() => {
    if (!response.isOpen && context.request.raw.complete) sendHeartbeat();
  }, OPENING_MS);
  const heartbeatTimer = setInterval(() => {
    if (response.isOpen) sendHeartbeat();
  }, API_LIMITS.heartbeatMs);
  try {
    await produce((name, data, id) => response.write(frame(name, data, id)));
    response.end();
  } catch (thrown) {
    if (!response.isOpen) throw thrown;
    const isKnown = thrown instanceof TorporError;
    if (!isKnown) context.request.log.error({ err: thrown }, 'A stream failed.');
    const error = isKnown
      ? thrown
      : new TorporError('internal', "The stream failed. The gateway's log says why.");
    note(context.request, { error });
    response.end(frame('error', { ok: false, error }));
  } finally {
    clearInterval(openTimer);
    clearInterval(heartbeatTimer);
  }
}

export function lastEventId({ request }: Pick<ResponseContext, 'request'>): number | undefined {
  return parse(Count.optional(), request.headers['last-event-id'] || undefined, 'Last-Event-ID');
}

/** JSON has no line break, so no data can end an event or forge one. */
function frame(name: string, data: unknown, id?: number): string {
  return `event: ${name}\n${id === undefined ? '' : `id: ${id}\n`}data: ${JSON.stringify(data)}\n\n`;
}
