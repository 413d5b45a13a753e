// Names are listed in order, so a prefix is a place to jump to.
import type { Torpor } from '../../client/index.js';
import type { Grant } from '../auth.js';
import { matchesAny } from '../../access/patterns.js';
import type { VmPage } from './views.js';

const PAGE_VMS = 25;
/** Deleted VMs, and those that are not the token's, are read and passed over. */
const [MOST_READS, LATER_READ_RECORDS] = [10, 250];
const CHARACTERS = '-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz';
const NAME_CHARACTERS = 63;

export async function searchVms(
  client: Torpor,
  grant: Grant,
  { prefix = '', after = '' }: { prefix?: string | undefined; after?: string | undefined },
): Promise<VmPage> {
  const vms: VmPage['vms'] = [];
  let [place, reads] = [after, 0];
  for (const stem of stemsOf(grant, prefix)) {
    if (nameBefore(stem) > place) place = nameBefore(stem);
    for (let limit = PAGE_VMS + 1; place < stem || place.startsWith(stem); limit = LATER_READ_RECORDS) {
      // The place itself may be the name of another's VM.
      if (limit === LATER_READ_RECORDS && ++reads === MOST_READS)
        return { vms, next: matchesAny(grant.vms, place) ? place : (vms.at(-1)?.name ?? null), isCut: true };
      const page = await client.listPage({ after: place || undefined, limit });
      for (const { name, state, generation } of page.vms) {
        if (!name.startsWith(stem) || !matchesAny(grant.vms, name)) continue;
        if (vms.length === PAGE_VMS) return { vms, next: vms.at(-1)?.name ?? null, isCut: false };
        vms.push({ name, state, generation: generation?.counter ?? null });
      }
      if (page.next === null || !page.next.startsWith(stem)) break;
      place = page.next;
    }
  }
  return { vms, next: null, isCut: false };
}

/** The beginnings that a name can have if it is both wanted and allowed: in order, and none within another. */
function stemsOf({ vms: patterns = ['*'] }: Grant, prefix: string): string[] {
  const stems = patterns
    .map((pattern) => pattern.replace(/\*.*/, ''))
    .flatMap((stem) => (stem.startsWith(prefix) ? [stem] : prefix.startsWith(stem) ? [prefix] : []))
    .filter((stem) => !/^[-_]/.test(stem))
    .sort();
  return stems.filter((stem, index) => !stems.slice(0, index).some((earlier) => stem.startsWith(earlier)));
}

/** The last valid name that sorts before `stem`, or nothing. */
function nameBefore(stem: string): string {
  const head = stem.slice(0, -1);
  const characters = head === '' ? CHARACTERS.replace(/[-_]/g, '') : CHARACTERS;
  const previous = characters[characters.indexOf(stem.slice(-1)) - 1];
  return previous === undefined ? head : (head + previous).padEnd(NAME_CHARACTERS, 'z');
}
