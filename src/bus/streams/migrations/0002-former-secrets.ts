// Version 1 did not record the secrets that stay in a VM's memory after a fork or an update has dropped them.
// This step works them out from each VM's ancestors and events.
import { EVENT_DATA } from '../../../../schemas/events/events.js';
import type { VmData } from '../../../../schemas/records/vm.js';
import { formerSecretsAmong } from '../../../lifecycle/admission/held-secrets.js';
import type { Bus } from '../../bus.js';
import { decodeEvent } from '../../repositories/events/events.js';
import { streamsOf } from '../../storage/stream.js';
import { subjects } from '../subjects.js';

/** This step reads the options of deleted VMs and snapshots too, so it runs before `removeOptionsOfDeleted`. */
export async function recordFormerSecrets(bus: Bus): Promise<void> {
  const { vms, snapshots } = bus;
  const known = new Map<string, string[]>();
  const everHeldBy = async (name: string, uid: string): Promise<string[]> => {
    let held = known.get(uid);
    if (held) return held;
    const vm = await vms.find(name);
    held = vm?.uid === uid ? await everHeld(bus, name, vm, everHeldBy) : [];
    known.set(uid, held);
    return held;
  };

  for await (const { value, revision } of vms.entries()) {
    const { name, vm } = value;
    if (!vm || vm.state === 'deleted' || vm.formerSecrets) continue;
    const formerSecrets = formerSecretsAmong(await everHeldBy(name, vm.uid), vm.options);
    if (formerSecrets) await vms.put(name, { ...value, vm: { ...vm, formerSecrets } }, revision);
  }
  // No record says what a VM held when a snapshot was taken, so a snapshot counts all that its VM ever held.
  for await (const { value, revision } of snapshots.entries()) {
    if (value.deletedBy || value.formerSecrets) continue;
    const formerSecrets = formerSecretsAmong(await everHeldBy(value.vm, value.uid), value.options);
    if (formerSecrets) await snapshots.put(value.name, { ...value, formerSecrets }, revision);
  }
}

/** The names of the secrets that the VM or its ancestors ever had in memory. */
async function everHeld(
  bus: Bus,
  name: string,
  { uid, options, parent, template }: VmData,
  everHeldBy: (name: string, uid: string) => Promise<string[]>,
): Promise<string[]> {
  const held = [...(options.secrets ?? [])];
  let wasUpdated = false;
  for await (const { data } of streamsOf(bus).events.each(subjects.events('vm.updated', name))) {
    const update = EVENT_DATA['vm.updated'].safeParse(decodeEvent(Buffer.from(data).toString())?.data).data;
    if (update?.uid !== uid) continue;
    held.push(...(update.options.secrets ?? []));
    wasUpdated ||= update.changed.includes('secrets');
  }
  if (parent) {
    const snapshot = (await bus.snapshots.get(parent.snapshot))?.value;
    if (snapshot?.uid === parent.uid) held.push(...(snapshot.options.secrets ?? []));
    held.push(...(await everHeldBy(parent.vm, parent.uid)));
  } else if (wasUpdated) {
    // No event has the secrets that the VM was created with, which are most often its template's.
    const { versions = [] } = (await bus.templates.get(template.name))?.value ?? {};
    held.push(...(versions.find(({ version }) => version === template.version)?.options.secrets ?? []));
  }
  return [...new Set(held)];
}
