// Whether a parent has done any work since one of its forks was made. The record names the snapshots since which it
// has done none, and all work empties that list. So a fork that the list does not know counts as outdated.
import type { VmData } from '../../../schemas/records/vm.js';
import type { Change } from './change.js';
import { change } from './make-change.js';

const MOST_SNAPSHOTS = 256;
const DIGEST_CHARACTERS = 16;

/** Adds a named snapshot that caught no work in progress to the list. */
export function unchangedFrom(vm: VmData, digest: string): Change {
  const prefix = digest.slice(0, DIGEST_CHARACTERS);
  const digests = [prefix, ...listedPrefixes(vm).filter((each) => each !== prefix)].slice(0, MOST_SNAPSHOTS);
  return change({ vm: { unchangedSince: { digests, agent: vm.agent } } });
}

export const workBegan = (): Change => change({ vm: { unchangedSince: undefined } });

export function isUnchangedSince(vm: VmData, digest: string | undefined): boolean {
  return digest !== undefined && listedPrefixes(vm).includes(digest.slice(0, DIGEST_CHARACTERS));
}

/** Empty if an update has replaced the agent since, as that is a change too. */
function listedPrefixes({ unchangedSince, agent }: VmData): string[] {
  return unchangedSince?.agent === agent ? unchangedSince.digests : [];
}
