// A family takes long to read if thousands were forked from one snapshot. So each
// reading is shared, kept for many times as long as it took, and not waited for beyond a moment.
import { setTimeout as delay } from 'node:timers/promises';
import { hasCode } from '../../../schemas/errors.js';
import type { Torpor, Tree, Vm } from '../../client/index.js';
import type { Grant } from '../auth.js';
import { matchesAny } from '../../access/patterns.js';
import type { Family } from './views.js';

const MOST_NODES = 200;
const MOST_READ = 10_000;
const MOST_ANCESTORS = 20;
const MOST_KEPT = 8;
const WAIT_MS = 2000;
/** A reading that was quicker than this is not kept. */
const QUICK_MS = 500;
const KEPT_PER_READ_TIME = 20;

export class Families {
  readonly #readings = new Map<string, Promise<Tree[]>>();

  constructor(private readonly client: Torpor) {}

  async of(grant: Grant, name: string): Promise<Family> {
    const vm = await this.client.get(name);
    const line = await this.#lineTo(vm);
    const reading = this.#read(line.uid, name);
    const roots = reading && (await Promise.race([reading, delay(WAIT_MS, undefined, { ref: false })]));
    const family = roots && prune(roots, grant, vm.uid);
    return family?.nodes.some(({ isChosen }) => isChosen)
      ? family
      : { ...prune([line], grant, vm.uid), more: null };
  }

  /** Its ancestors alone, from their records. */
  async #lineTo(vm: Vm): Promise<Tree> {
    let line: Tree = { name: vm.name, uid: vm.uid, state: vm.state, snapshot: null, forks: [] };
    for (let [{ parent }, count] = [vm, 0]; parent && count < MOST_ANCESTORS; count++) {
      const found: Vm | undefined = await this.client.get(parent.vm).catch((error: unknown) => {
        if (!hasCode(error, 'not_found')) throw error;
        return undefined;
      });
      const same: Vm | undefined = found?.uid === parent.uid ? found : undefined;
      line = {
        name: parent.vm,
        uid: parent.uid,
        state: same?.state ?? 'deleted',
        snapshot: null,
        forks: [line],
      };
      parent = same?.parent ?? null;
    }
    return line;
  }

  #read(rootUid: string, name: string): Promise<Tree[]> | undefined {
    const known = this.#readings.get(rootUid);
    if (known || this.#readings.size >= MOST_KEPT) return known;
    const startMs = performance.now();
    const reading = this.client.vm(name).tree({ limit: MOST_READ });
    const forget = (): void => void this.#readings.delete(rootUid);
    this.#readings.set(rootUid, reading);
    reading.then(() => {
      const tookMs = performance.now() - startMs;
      if (tookMs < QUICK_MS) forget();
      else setTimeout(forget, tookMs * KEPT_PER_READ_TIME).unref();
    }, forget);
    return reading;
  }
}

interface Node {
  tree: Tree;
  /** The nearest ancestor that the token may see. */
  parent: Node | undefined;
}

/** Keeps the chosen VM, its ancestors, its own forks, and then the oldest of the others. */
export function prune(roots: Tree[], grant: Grant, chosenUid: string): Family {
  const nodes: Node[] = [];
  const stack: Node[] = roots.toReversed().map((tree) => ({ tree, parent: undefined }));
  for (let node; (node = stack.pop());) {
    const isSeen = matchesAny(grant.vms, node.tree.name);
    if (isSeen) nodes.push(node);
    for (const tree of node.tree.forks.toReversed())
      stack.push({ tree, parent: isSeen ? node : node.parent });
  }
  const chosen = nodes.find(({ tree }) => tree.uid === chosenUid);
  const kept = new Set<Node>();
  for (let node = chosen; node && kept.size < MOST_ANCESTORS; node = node.parent) kept.add(node);
  for (const node of [...nodes.filter(({ parent }) => parent === chosen), ...nodes])
    if (kept.size < MOST_NODES) kept.add(node);
  const depths = new Map<Node | undefined, number>();
  const shown = nodes
    .filter((node) => kept.has(node))
    .map((node) => {
      const depth = (depths.get(node.parent) ?? -1) + 1;
      depths.set(node, depth);
      return { name: node.tree.name, state: node.tree.state, depth, isChosen: node === chosen };
    });
  return { nodes: shown, more: nodes.length - shown.length };
}
