// The record of a VM whose state is replaced by a promotion, a rollback, a boot or an upgrade.
import type { Options } from '../../../schemas/values/options.js';
import type { Position } from '../../../schemas/records/position.js';
import type { VmData } from '../../../schemas/records/vm.js';
import type { Kept } from '../../../schemas/values/views.js';
import { formerSecretsAmong, secretsInMemory } from '../admission/held-secrets.js';
import { type Origin, rebased } from './options.js';
import { type OwnOrigin, remembered } from '../history/pasts.js';

export function replacedBy(
  vm: VmData,
  origin: OwnOrigin,
  { inbox, kept, isRecovery }: { inbox: Position; kept: Kept; isRecovery: boolean },
): VmData {
  const next = { ...rebased(vm, origin, inbox), ...(origin.isOwn && configurationOf(origin)) };
  const options = grownFor(next.options, origin);
  return {
    ...next,
    ...remembered(vm, kept, options),
    ...(origin.isUpgrade && { nextTemplate: undefined }),
    options,
    unchangedSince: undefined,
    nextReason: isRecovery ? 'recover' : 'wake',
  };
}

function configurationOf(origin: OwnOrigin): Partial<VmData> {
  const { options, optionSources, narrowing, filesOnly } = origin;
  const formerSecrets = formerSecretsAmong(secretsInMemory(origin), options);
  return { options, optionSources, narrowing, filesOnly, formerSecrets };
}

/** With less memory than the snapshot had, its processes would be killed. */
export function grownFor(options: Options, origin: Pick<Origin, 'options'>): Options {
  return { ...options, memoryMib: Math.max(options.memoryMib, origin.options.memoryMib) };
}
