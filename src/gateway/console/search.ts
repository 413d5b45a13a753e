// The console's search for VMs by prefix. The bus lists names in order, so the search jumps straight to the prefix.
import type { Torpor } from '../../client/index.js';
import { matchesAny } from '../../../schemas/values/patterns.js';
import type { Principal } from '../../access/principal.js';
import type { VmPage } from './views.js';

const PAGE_VMS = 25;
/** Deleted VMs and those that the token may not see are read and skipped, so a page can take several reads. */
const MAX_READS = 10;
const LATER_READ_RECORDS = 250;
/** The characters of a name, in sort order. A name cannot begin with "-" or "_". */
const NAME_ALPHABET = '-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz';
const MAX_NAME_LENGTH = 63;

export async function searchVms(
  client: Pick<Torpor, 'listPage'>,
  principal: Principal,
  { prefix = '', after = '' }: { prefix?: string; after?: string },
): Promise<VmPage> {
  const vms: VmPage['vms'] = [];
  let cursor = after;
  let extraReads = 0;
  for (const stem of stemsOf(principal, prefix)) {
    if (nameBefore(stem) > cursor) cursor = nameBefore(stem);
    // A stem's first read asks for one VM more than a page, to learn whether there is a next page.
    for (let limit = PAGE_VMS + 1; cursor < stem || cursor.startsWith(stem); limit = LATER_READ_RECORDS) {
      if (limit === LATER_READ_RECORDS && ++extraReads === MAX_READS) {
        // The cursor may be the name of a VM that the token may not see, and is then not given out.
        const next = matchesAny(principal.vms, cursor) ? cursor : (vms.at(-1)?.name ?? null);
        return { vms, next, isCut: true };
      }
      const page = await client.listPage({ after: cursor || undefined, limit });
      for (const { name, state, generation } of page.vms) {
        if (!name.startsWith(stem) || !matchesAny(principal.vms, name)) continue;
        if (vms.length === PAGE_VMS) return { vms, next: vms.at(-1)?.name ?? null, isCut: false };
        vms.push({ name, state, generation: generation?.counter ?? null });
      }
      if (page.next === null || !page.next.startsWith(stem)) break;
      cursor = page.next;
    }
  }
  return { vms, next: null, isCut: false };
}

/** Lists the prefixes of the names that are both searched for and allowed. They are sorted, and none extends another. */
function stemsOf({ vms: patterns = ['*'] }: Principal, prefix: string): string[] {
  const stems = patterns
    .map((pattern) => pattern.replace(/\*.*/, ''))
    .flatMap((stem) => (stem.startsWith(prefix) ? [stem] : prefix.startsWith(stem) ? [prefix] : []))
    .filter((stem) => !/^[-_]/.test(stem))
    .sort();
  return stems.filter((stem, index) => !stems.slice(0, index).some((earlier) => stem.startsWith(earlier)));
}

/** Returns the last valid name that sorts before `stem`, or an empty string. */
function nameBefore(stem: string): string {
  const head = stem.slice(0, -1);
  const characters = head === '' ? NAME_ALPHABET.replace(/[-_]/g, '') : NAME_ALPHABET;
  const previous = characters[characters.indexOf(stem.slice(-1)) - 1];
  return previous === undefined ? head : (head + previous).padEnd(MAX_NAME_LENGTH, 'z');
}
