import { randomUUID } from 'node:crypto';
import type { EventDraft } from '../../../schemas/events/events.js';
import type { Sender } from '../../../schemas/values/sender.js';
import type { Bus } from '../../../src/bus/bus.js';
import { toCloudEvent } from '../../../src/lifecycle/cloud-event.js';

/** Publishes an event whose source is a host. By default it is about that host, and happens now. */
export function publishHostEvent(
  bus: Pick<Bus, 'events'>,
  hostId: string,
  draft: EventDraft,
  envelope: { id?: string; subject?: string; time?: Date; sender?: Sender | undefined } = {},
): Promise<void> {
  const { id = randomUUID(), subject = hostId, time = new Date(), sender } = envelope;
  const source = `/torpor/hosts/${hostId}`;
  return bus.events.publish(toCloudEvent(draft, { id, source, subject, time, sender }));
}
