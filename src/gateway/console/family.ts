// The console's tree of a VM's relatives. A family takes long to read if thousands were forked from one snapshot.
// So requests share each read, its result is cached for many times as long as it took, and a request waits only briefly.
import { setTimeout as delay } from 'node:timers/promises';
import type { Torpor, Tree, Vm } from '../../client/index.js';
import { Lookups } from '../../access/lookups.js';
import { matchesAny } from '../../../schemas/values/patterns.js';
import type { Principal } from '../../access/principal.js';
import type { Family } from './views.js';

const MAX_NODES = 200;
const MAX_FORKS_READ = 10_000;
const MAX_ANCESTORS = 20;
const MAX_CACHED_FAMILIES = 8;
const WAIT_MS = 2000;
/** A read that was quicker than this is not cached. */
const QUICK_MS = 500;
const CACHE_TIME_PER_READ_TIME = 20;

export class Families {
  readonly #cache = new Map<string, Promise<Tree[]>>();

  constructor(private readonly client: Torpor) {}

  async of(principal: Principal, name: string): Promise<Family> {
    const vm = await this.client.get(name);
    const ancestry = await this.#ancestryOf(vm);
    const reading = this.#sharedRead(ancestry.uid, name);
    const roots = reading && (await Promise.race([reading, delay(WAIT_MS, undefined, { ref: false })]));
    const family = roots && prune(roots, principal, vm.uid);
    return family?.nodes.some(({ isChosen }) => isChosen)
      ? family
      : { ...prune([ancestry], principal, vm.uid), more: null };
  }

  /** Makes a tree of the VM and its ancestors alone, from their records. It is shown while the whole family is read. */
  async #ancestryOf(vm: Vm): Promise<Tree> {
    let ancestry: Tree = { name: vm.name, uid: vm.uid, state: vm.state, snapshot: null, forks: [] };
    let { parent } = vm;
    for (let count = 0; parent && count < MAX_ANCESTORS; count++) {
      const found: Vm | undefined = await new Lookups(this.client).findVm(parent.vm);
      const ancestor: Vm | undefined = found?.uid === parent.uid ? found : undefined;
      const state = ancestor?.state ?? 'deleted';
      ancestry = { name: parent.vm, uid: parent.uid, state, snapshot: null, forks: [ancestry] };
      parent = ancestor?.parent ?? null;
    }
    return ancestry;
  }

  /** Joins or starts the read of a whole family. Returns undefined if the cache is full of other families. */
  #sharedRead(rootUid: string, name: string): Promise<Tree[]> | undefined {
    const known = this.#cache.get(rootUid);
    if (known || this.#cache.size >= MAX_CACHED_FAMILIES) return known;
    const startMs = performance.now();
    const reading = this.client.vm(name).tree({ limit: MAX_FORKS_READ });
    const forget = (): void => void this.#cache.delete(rootUid);
    this.#cache.set(rootUid, reading);
    reading.then(() => {
      const tookMs = performance.now() - startMs;
      if (tookMs < QUICK_MS) forget();
      else setTimeout(forget, tookMs * CACHE_TIME_PER_READ_TIME).unref();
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
export function prune(roots: Tree[], principal: Principal, chosenUid: string): Family {
  const nodes: Node[] = [];
  const stack: Node[] = roots.toReversed().map((tree) => ({ tree, parent: undefined }));
  for (let node; (node = stack.pop());) {
    const isVisible = matchesAny(principal.vms, node.tree.name);
    if (isVisible) nodes.push(node);
    for (const tree of node.tree.forks.toReversed())
      stack.push({ tree, parent: isVisible ? node : node.parent });
  }
  const chosen = nodes.find(({ tree }) => tree.uid === chosenUid);
  const kept = new Set<Node>();
  for (let node = chosen; node && kept.size < MAX_ANCESTORS; node = node.parent) kept.add(node);
  for (const node of [...nodes.filter(({ parent }) => parent === chosen), ...nodes])
    if (kept.size < MAX_NODES) kept.add(node);
  const depths = new Map<Node | undefined, number>();
  const shown: Family['nodes'] = [];
  for (const node of nodes.filter((each) => kept.has(each))) {
    const depth = (depths.get(node.parent) ?? -1) + 1;
    depths.set(node, depth);
    shown.push({ name: node.tree.name, state: node.tree.state, depth, isChosen: node === chosen });
  }
  return { nodes: shown, more: nodes.length - shown.length };
}
