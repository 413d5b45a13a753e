import { parseStored } from '../../../../schemas/parsing/parse.js';
import { AlarmRecord, DeletedRecord, ExpiryRecord } from '../../../../schemas/records/agent.js';
import { positionKey } from '../../../../schemas/records/position.js';
import type { SnapshotRecord } from '../../../../schemas/records/snapshot.js';
import type { Stream } from '../../storage/stream.js';
import { encodeJson, type Message } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

type WakeUp = AlarmRecord | ExpiryRecord | DeletedRecord;
type Condition = Pick<ExpiryRecord, 'ifUnforked'>;

/** Work that some host must do at a later time, `atMs`. Hosts receive it through the shared `alarms` consumer. */
export class WakeUps {
  constructor(private readonly stream: Stream) {}

  /** Has a host attend to the VM, unless it has had another owner since `epoch`. */
  scheduleVm(vm: string, epoch: number, atMs: number): Promise<void> {
    return this.#add(subjects.alarm(vm), { format: 1, vm, epoch, atMs }, `${vm}-${epoch}-${atMs}`);
  }

  /** Like `scheduleVm`, but the wake-up is due at once. A repeat with the same `reason` is stored once. */
  nudgeVm(vm: string, epoch: number, reason: string): Promise<void> {
    return this.#add(subjects.alarm(vm), { format: 1, vm, epoch, atMs: 0 }, `${vm}-${epoch}-for-${reason}`);
  }

  /** Has a host delete the snapshot or, if it is deleted already, empty its record. */
  scheduleSnapshot(snapshot: SnapshotRecord, atMs: number, { ifUnforked }: Condition = {}): Promise<void> {
    const { name, takenBy } = snapshot;
    const id = `expiry-${positionKey(takenBy)}-${atMs}-${ifUnforked ?? ''}`;
    return this.#add(subjects.expiry, { format: 1, snapshot: name, takenBy, atMs, ifUnforked }, id);
  }

  /** Has a host free what a deleted VM still has on the bus. */
  scheduleDeletedVm(vm: Pick<DeletedRecord, 'name' | 'uid' | 'family'>, atMs: number): Promise<void> {
    return this.#add(subjects.deleted, { format: 1, ...vm, atMs }, `deleted-${vm.uid}`);
  }

  decode({ subject, data }: Message): WakeUp {
    if (subject === subjects.expiry) return parseStored(ExpiryRecord, data, 'expiry');
    if (subject === subjects.deleted) return parseStored(DeletedRecord, data, 'alarm of a deleted VM');
    return parseStored(AlarmRecord, data, 'alarm');
  }

  async #add(subject: string, wakeUp: WakeUp, id: string): Promise<void> {
    await this.stream.append(subject, encodeJson(wakeUp), [], id);
  }
}
