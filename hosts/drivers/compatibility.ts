// The checks, shared by both drivers, of whether this host can restore a snapshot. Each returns why not, or undefined.
import type { Platform } from '../../schemas/guest/machine.js';

export const RESCUE_REMEDY =
  'Use a host like the one that it slept on, or give up its memory and start it from its disk: "torpor vm restore NAME --boot".';

/** The CPU features for nested virtualization. Both drivers hide them, as Firecracker saves none of their state. */
export const NESTING = ['svm', 'vmx'];

const FIELD_LABELS = {
  driver: 'driver',
  accelerator: 'accelerator',
  devices: 'devices',
  cpuVendor: 'CPU vendor',
  stateFormat: 'snapshot format',
} as const;

type Field = keyof typeof FIELD_LABELS;

export function mismatch(needed: Platform, own: Platform, fields: Field[]): string | undefined {
  const key = fields.find((field) => needed[field] !== own[field]);
  if (key === undefined) return undefined;
  return `it needs the ${FIELD_LABELS[key]} ${needed[key] ?? 'none'}, and this host has ${own[key] ?? 'none'}`;
}

export function missingFeatures({ cpuFeatures }: Platform, available: string[]): string | undefined {
  const missing = cpuFeatures.filter((feature) => !available.includes(feature));
  return missing.length === 0 ? undefined : `this host's CPU lacks ${missing.join(', ')}`;
}

/** Returns a version's major and minor number, such as `6.1` for `6.1.0-18-amd64`. */
export function releaseOf(version: string): string {
  return /^\d+\.\d+/.exec(version)?.[0] ?? version;
}

export function isLater(version: string, than: string): boolean {
  return version.localeCompare(than, 'en', { numeric: true }) > 0;
}
