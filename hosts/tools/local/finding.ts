import { HOST_PACKAGES, IMAGE_PACKAGES } from './apt-packages.js';

/** The result of one check of `torpor doctor`. */
export interface Finding {
  name: string;
  /** Only `missing` stops Torpor from running. */
  status: 'ok' | 'note' | 'missing';
  detail: string;
  /** The Debian or Ubuntu packages that would fix it. */
  packages?: string[];
}

/** Returns the Debian or Ubuntu packages that provide these programs or files. */
export function aptPackagesFor(...names: string[]): string[] {
  const packages: Partial<Record<string, string>> = { ...IMAGE_PACKAGES, ...HOST_PACKAGES };
  return names.flatMap((name) => packages[name] ?? []);
}
