// The parts of a refusal that both drivers share. Each says what is missing, or nothing.
import type { Platform } from '../../schemas/guest/machine.js';

export const RESCUE_REMEDY =
  'Use a host like the one that it slept on, or give up its memory and start it from its disk: "torpor vm restore NAME --boot".';

/** CPU features that let a guest run virtual machines of its own. Both drivers hide them: Firecracker saves none of their state. */
export const NESTING = ['svm', 'vmx'];

const WORDS = {
  driver: 'driver',
  accelerator: 'accelerator',
  devices: 'devices',
  cpuVendor: 'CPU vendor',
  stateFormat: 'snapshot format',
} as const;

export function mismatch(needed: Platform, own: Platform, keys: (keyof typeof WORDS)[]): string | undefined {
  const key = keys.find((each) => needed[each] !== own[each]);
  return (
    key && `it needs the ${WORDS[key]} ${needed[key] ?? 'none'}, and this host has ${own[key] ?? 'none'}`
  );
}

export function missingFeatures({ cpuFeatures }: Platform, available: string[]): string | undefined {
  const missing = cpuFeatures.filter((feature) => !available.includes(feature));
  return missing.length === 0 ? undefined : `this host's CPU lacks ${missing.join(', ')}`;
}

/** Such as `6.1`, of `6.1.0-18-amd64`. */
export function releaseOf(version: string): string {
  return /^\d+\.\d+/.exec(version)?.[0] ?? version;
}

export function isLater(version: string, than: string): boolean {
  return version.localeCompare(than, 'en', { numeric: true }) > 0;
}
