import { randomUUID } from 'node:crypto';
import type { EgressRefusal } from '../../../../schemas/values/egress.js';
import { toCloudEvent } from '../../../../src/lifecycle/cloud-event.js';
import type { GuestSecrets } from '../../secrets/guest-secrets.js';
import type { ActorServices, BusWith } from '../actor-services.js';

const MAX_NAME_LENGTH = 255;

export type RefusalDeps = Pick<ActorServices, 'log' | 'record'> & BusWith<'events'>;

/** Returns a function that publishes `network.refused` for the VM's present machine. Its proxy limits their rate. */
export function refusalPublisher(
  { bus, log, record }: RefusalDeps,
  secrets: GuestSecrets,
): (refusal: EgressRefusal) => void {
  const { uid } = record.vm;
  const publish = async (refusal: EgressRefusal): Promise<void> => {
    const envelope = {
      id: randomUUID(),
      source: `/torpor/vms/${uid}`,
      subject: record.name,
      time: new Date(),
    };
    // A guest that tries to send a secret out in a name must not get it into the events instead.
    const redactor = await secrets.redactor();
    const name = refusal.name && (redactor?.redact(refusal.name) ?? refusal.name).slice(0, MAX_NAME_LENGTH);
    await bus.events.publish(
      toCloudEvent({ kind: 'network.refused', data: { uid, ...refusal, name } }, envelope),
    );
  };
  return (refusal) => {
    publish(refusal).catch((error: unknown) => {
      log.debug({ err: error, vm: record.name }, 'A refused connection could not be published.');
    });
  };
}
