// This is kept out of schemas/events/events.ts, so that neither a guest nor a client loads the `cloudevents` SDK.
import { CloudEvent as SdkEvent } from 'cloudevents';
import type { CloudEvent, EventDraft } from '../../schemas/events/events.js';
import type { EventCause } from '../../schemas/records/cause.js';
import { type Sender, SYSTEM, UNKNOWN } from '../../schemas/values/sender.js';

interface Envelope {
  id: string;
  source: string;
  subject: string;
  time: Date;
  sequence?: number;
  cause?: EventCause | undefined;
  /** For an event that has no cause. The default is the system. */
  sender?: Sender | undefined;
}

/** Throws if the event would break the specification, before any record owes it to the bus. */
export function toCloudEvent({ kind, data }: EventDraft, envelope: Envelope): CloudEvent {
  const { id, source, subject, time, sequence, cause } = envelope;
  const sender = cause ? (cause.sender ?? UNKNOWN) : (envelope.sender ?? SYSTEM);
  const event: CloudEvent = {
    specversion: '1.0',
    id,
    source,
    type: `torpor.${kind}`,
    subject,
    time: time.toISOString(),
    datacontenttype: 'application/json',
    ...(sequence !== undefined && { sequence: String(sequence).padStart(20, '0') }),
    ...(cause && { causationid: cause.id }),
    ...(cause?.traceparent !== undefined && { traceparent: cause.traceparent }),
    authtype: sender.type,
    authid: sender.id,
    ...(sender.claimed !== undefined && { authclaimed: sender.claimed }),
    data,
  };
  // The constructor validates. Its own object has a key for every unset attribute, so records keep the plain one.
  new SdkEvent(event);
  return event;
}
