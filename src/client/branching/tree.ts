import type { Fork } from '../../../schemas/values/views.js';
import { getVm, listAll } from '../calls/status.js';
import type { VmContext } from '../calls/vm-context.js';

/** A VM and the forks that descend from it. */
export interface Tree extends Pick<Fork, 'name' | 'uid' | 'state'> {
  /** The snapshot that this VM was forked from, or null for a first ancestor. */
  snapshot: string | null;
  /** The VM's own forks, oldest first. */
  forks: Tree[];
}

/** A family has several roots if a VM was forked from the snapshot of a VM that was already deleted. */
export async function tree({ bus, name }: VmContext, limit: number | undefined): Promise<Tree[]> {
  const [own, family] = await Promise.all([
    getVm(bus, name),
    listAll(bus, 'status.fork.list', { vm: name, scope: 'family' }, (page) => page.forks, limit),
  ]);
  const nodes = new Map<string, Tree>(
    family.map(({ parent, ...fork }) => [fork.uid, { ...fork, snapshot: parent.snapshot, forks: [] }]),
  );
  const roots: Tree[] = [];
  for (const { uid, parent } of family) {
    if (!nodes.has(parent.uid)) {
      const found = await getVm(bus, parent.vm);
      const state = found.uid === parent.uid ? found.state : 'deleted';
      const root = { name: parent.vm, uid: parent.uid, state, snapshot: null, forks: [] };
      nodes.set(parent.uid, root);
      roots.push(root);
    }
    const node = nodes.get(uid);
    if (node) nodes.get(parent.uid)?.forks.push(node);
  }
  if (roots.length > 0) return roots;
  return [{ name, uid: own.uid, state: own.state, snapshot: own.parent?.snapshot ?? null, forks: [] }];
}
