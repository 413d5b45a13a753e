// OLD-API
import { createHash } from 'node:crypto';
import { EffectRecord } from '../../../schemas/records/agent.js';
import type { EffectScope } from '../../../schemas/values/effects.js';
import type { VmData } from '../../../schemas/records/vm.js';
import type { Bus } from '../bus.js';
import { STREAM } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';
import { Table } from '../storage/table.js';

type Owner = Pick<VmData, 'uid' | 'family'>;

function prefixOf({ uid, family = uid }: Owner, scope: EffectScope): string {
  return subjects.effects(scope, scope === 'vm' ? uid : family);
}

/** Each effect is under its idempotency key. */
export function effectTable(bus: Bus, vm: Owner, scope: EffectScope): Table<EffectRecord> {
  return new Table(bus, { stream: STREAM.effects, prefix: prefixOf(vm, scope) }, EffectRecord);
}

export function idempotencyKeyOf(vm: Owner, scope: EffectScope, key: string): string {
  return createHash('sha256')
    .update(prefixOf(vm, scope) + key)
    .digest('hex')
    .slice(0, 32);
}
