import { createHash } from 'node:crypto';
import { EffectRecord } from '../../../../schemas/records/agent.js';
import type { VmData } from '../../../../schemas/records/vm.js';
import type { EffectScope } from '../../../../schemas/values/effects.js';
import type { Connection } from '../../connection/connection.js';
import { deleteAll } from '../../storage/messages.js';
import { Table } from '../../storage/table.js';
import { STREAM } from '../../streams/definitions.js';
import { subjects } from '../../streams/subjects.js';

type Owner = Pick<VmData, 'uid' | 'family'>;
export type EffectTable = Table<EffectRecord>;

/** The records of the side effects that agents have performed, so that a retry or a replay does not repeat one. */
export class Effects {
  constructor(private readonly bus: Connection) {}

  /** The effects of a VM, or those that its family shares. Each is stored under its `idempotencyKey`. */
  of(vm: Owner, scope: EffectScope): EffectTable {
    return new Table(this.bus, { stream: STREAM.effects, prefix: prefixOf(vm, scope) }, EffectRecord);
  }

  idempotencyKey(vm: Owner, scope: EffectScope, key: string): string {
    const hash = createHash('sha256').update(prefixOf(vm, scope) + key);
    return hash.digest('hex').slice(0, 32);
  }

  /** Deletes a VM's own effects. Those of its family stay. */
  deleteAll(uid: string): Promise<void> {
    return deleteAll(this.bus, STREAM.effects, `${subjects.effects('vm', uid)}*`);
  }
}

function prefixOf({ uid, family = uid }: Owner, scope: EffectScope): string {
  return subjects.effects(scope, scope === 'vm' ? uid : family);
}
