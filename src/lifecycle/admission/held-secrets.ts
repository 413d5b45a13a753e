// A secret that a VM once had may still be in its memory, and so in its snapshots and its forks.
import { TorporError } from '../../../schemas/errors.js';
import { heldSecretsOf } from '../../../schemas/records/provenance.js';
import type { VmData } from '../../../schemas/records/vm.js';
import type { Options } from '../../../schemas/values/options.js';
import type { Origin } from '../origin.js';

export function secretsInMemory(origin: Origin): string[] {
  return origin.holdsNoSecrets ? [] : heldSecretsOf(origin);
}

/** Those of the secrets in memory, `held`, that the options no longer name. */
export function formerSecretsAmong(held: string[], { secrets = [] }: Partial<Options>): string[] | undefined {
  const former = held.filter((name) => !secrets.includes(name));
  return former.length > 0 ? former : undefined;
}

/** True if the fork must boot from the snapshot's disk to be rid of a secret. Without `filesOnly`, throws instead. */
export function mustBootFromDisk(origin: Origin, given: Partial<Options>, filesOnly = false): boolean {
  const dropped = given.secrets && formerSecretsAmong(secretsInMemory(origin), given);
  if (!dropped) return false;
  if (filesOnly) return true;
  throw new TorporError(
    'invalid_request',
    `The snapshot's memory may hold ${described(dropped)}, which "secrets" leaves out, and a fork gets that memory. Add "filesOnly" (--files-only) to fork only its files, or keep ${dropped.join(', ')} in "secrets".`,
  );
}

/** A VM may go back to its own snapshots. Another VM's must hold no secret that is new to it. */
export function assertGainsNoSecret(vm: VmData, origin: Origin): void {
  if ((origin.takenFrom ?? vm.uid) === vm.uid) return;
  const gained = formerSecretsAmong(secretsInMemory(origin), { secrets: heldSecretsOf(vm) });
  if (!gained) return;
  throw new TorporError(
    'forbidden',
    `The snapshot's memory may hold ${described(gained)}, which this VM was not given. First add ${gained.join(', ')} to the VM's "secrets", or restore the snapshot with "boot" (--boot) to take only its files.`,
  );
}

function described(names: string[]): string {
  return `the secret${names.length > 1 ? 's' : ''} ${names.join(', ')}`;
}
