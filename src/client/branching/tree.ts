import type { Fork } from '../../../schemas/values/views.js';
import type { Context } from '../workbench/context.js';

export interface Tree extends Pick<Fork, 'name' | 'uid' | 'state'> {
  /** What it was forked from. */
  snapshot: string | null;
  /** Oldest first. */
  forks: Tree[];
}

/** A family has several roots if a VM was forked from the snapshot of one that was gone by then. */
export async function tree({ client, name }: Context, limit: number | undefined): Promise<Tree[]> {
  const [own, family] = await Promise.all([
    client.get(name),
    client.listForks(name, { scope: 'family', limit }),
  ]);
  const nodes = new Map<string, Tree>(
    family.map(({ parent, ...fork }) => [fork.uid, { ...fork, snapshot: parent.snapshot, forks: [] }]),
  );
  const roots: Tree[] = [];
  for (const { uid, parent } of family) {
    if (!nodes.has(parent.uid)) {
      const found = await client.get(parent.vm);
      const state = found.uid === parent.uid ? found.state : 'deleted';
      const root = { name: parent.vm, uid: parent.uid, state, snapshot: null, forks: [] };
      nodes.set(parent.uid, root);
      roots.push(root);
    }
    const node = nodes.get(uid);
    if (node) nodes.get(parent.uid)?.forks.push(node);
  }
  return roots.length > 0
    ? roots
    : [{ name, uid: own.uid, state: own.state, snapshot: own.parent?.snapshot ?? null, forks: [] }];
}
