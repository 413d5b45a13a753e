import { randomUUID } from 'node:crypto';
import type { EventDraft } from '../../../schemas/events/events.js';
import type { Bus } from '../../../src/bus/bus.js';
import { publishEvent } from '../../../src/bus/repositories/events.js';
import { toCloudEvent } from '../../../src/lifecycle/cloud-event.js';

/** Publishes an event whose source is a host. By default it is about that host, and happens now. */
export function publishHostEvent(
  bus: Bus,
  hostId: string,
  draft: EventDraft,
  {
    id = randomUUID(),
    subject = hostId,
    time = new Date(),
  }: { id?: string; subject?: string; time?: Date } = {},
): Promise<void> {
  return publishEvent(bus, toCloudEvent(draft, { id, source: `/torpor/hosts/${hostId}`, subject, time }));
}
