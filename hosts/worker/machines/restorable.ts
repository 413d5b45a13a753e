// The files of a cached snapshot, as a driver takes them.
import { join } from 'node:path';
import type { MachineSpec, SavedState, TemplateFiles } from '../../drivers/driver.js';
import { layersOf, type LocalSnapshot } from '../../snapshots/cache/local.js';

/** The cached files that a restore needs. When a template itself is restored, both fields are the same. */
export interface Restorable {
  snapshot: LocalSnapshot;
  template: LocalSnapshot;
}

export interface RestoreFiles {
  spec: MachineSpec;
  base: TemplateFiles;
  saved: SavedState;
}

export function filesOf({ snapshot, template }: Restorable): RestoreFiles {
  const part = (name: string): string => join(template.folder, name);
  const { shape, platform } = snapshot.manifest;
  return {
    spec: { shape, platform },
    base: { memory: part('memory'), system: part('system'), root: part('root'), disk: part('disk') },
    saved: savedStateOf(snapshot),
  };
}

export function savedStateOf(snapshot: LocalSnapshot): SavedState {
  const devices = join(snapshot.folder, 'devices');
  return { devices, memory: layersOf(snapshot, 'memory'), disk: layersOf(snapshot, 'disk') };
}
