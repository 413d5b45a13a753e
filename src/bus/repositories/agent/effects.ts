import { createHash } from 'node:crypto';
import { EffectRecord } from '../../../../schemas/records/agent.js';
import type { VmData } from '../../../../schemas/records/vm.js';
import type { EffectScope } from '../../../../schemas/values/effects.js';
import type { Stream } from '../../storage/stream.js';
import { Table } from '../../storage/table.js';
import { subjects } from '../../streams/subjects.js';

type Owner = Pick<VmData, 'uid' | 'family'>;
export type EffectTable = Table<EffectRecord>;

/** The records of the side effects that agents have performed, so that a retry or a replay does not repeat one. */
export class Effects {
  constructor(private readonly stream: Stream) {}

  /** The effects of a VM, or those that its family shares. Each is stored under its `idempotencyKey`. */
  of(vm: Owner, scope: EffectScope): EffectTable {
    return new Table(
      this.stream.bus,
      { stream: this.stream.name, prefix: prefixOf(vm, scope) },
      EffectRecord,
    );
  }

  idempotencyKey(vm: Owner, scope: EffectScope, key: string): string {
    const hash = createHash('sha256').update(prefixOf(vm, scope) + key);
    return hash.digest('hex').slice(0, 32);
  }

  /** Deletes a VM's own effects. Those of its family stay. */
  deleteAll(uid: string): Promise<void> {
    return this.stream.deleteAll(`${subjects.effects('vm', uid)}*`);
  }
}

function prefixOf({ uid, family = uid }: Owner, scope: EffectScope): string {
  return subjects.effects(scope, scope === 'vm' ? uid : family);
}
