// The files of a cached snapshot, as a driver takes them.
import { join } from 'node:path';
import type { Capture, MachineSpec, TemplateFiles } from '../../drivers/driver.js';
import { layerOf } from '../../snapshots/cache/local.js';
import type { Layer } from '../../snapshots/extents/extents.js';
import type { Restorable } from '../snapshots/snapshots.js';

export interface RestoreFiles {
  spec: MachineSpec;
  base: TemplateFiles;
  capture: Capture;
}

export function filesOf({ snapshot, template }: Restorable): RestoreFiles {
  const part = (name: string): string => join(template.folder, name);
  const layer = (name: 'memory' | 'disk'): Layer =>
    snapshot === template ? { ...layerOf(snapshot, name), extents: [] } : layerOf(snapshot, name);
  const { shape, platform } = snapshot.manifest;
  return {
    spec: { shape, platform },
    base: { memory: part('memory'), system: part('system'), root: part('root'), disk: part('disk') },
    capture: { devices: join(snapshot.folder, 'devices'), memory: layer('memory'), disk: layer('disk') },
  };
}
