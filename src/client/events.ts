import { z } from 'zod';
import { Name } from '../../schemas/names.js';
import { parse } from '../../schemas/parse.js';
import type { Bus } from '../bus/bus.js';
import { readEvents, type StoredEvent } from '../bus/events.js';

export const EventType = z
  .string()
  .transform((type) => type.replace(/^torpor\./, ''))
  .pipe(z.string().regex(/^([a-z]+|\*)\.([a-z]+|\*)$/, 'use a type such as "vm.restored" or "exec.*"'));

export interface EventOptions {
  vm?: string | undefined;
  /** Such as `vm.restored` or `exec.*`. */
  type?: string | undefined;
  /** Only those after this `seq` of `storedEvents`. */
  after?: number | undefined;
  /** Each is a time, or a duration such as `2h` for that long ago. */
  since?: Date | string | undefined;
  until?: Date | string | undefined;
  /** Go on after the stored events, until the signal is aborted or the loop is left. */
  follow?: boolean | undefined;
  signal?: AbortSignal | undefined;
}

export async function* storedEvents(
  bus: Bus,
  { vm, type, follow = false, signal }: EventOptions,
): AsyncGenerator<StoredEvent> {
  const name = vm === undefined ? undefined : parse(Name, vm, 'VM name');
  const kind = type === undefined ? undefined : parse(EventType, type, 'event type');
  yield* readEvents(bus, { name, kind, follow, signal });
}
