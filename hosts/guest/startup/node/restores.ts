// Reads the count of the VM's restores, from memory that a native addon maps. Importing this file loads the addon,
// whose source is hosts/guest/random/addon.c.
const ADDON = '/run/system/torpor/random.so';

const count = mapCount();
const atStart = count?.[0] ?? NaN;

/** How often the VM was restored since this thread began. Without the addon it is NaN, so every check sees a restore. */
export function restores(): number {
  return (count?.[0] ?? NaN) - atStart;
}

function mapCount(): Int32Array | undefined {
  const addon: { exports: unknown } = { exports: {} };
  try {
    process.dlopen(addon, ADDON);
  } catch {
    // This Node is linked statically, or was told to load no addons.
    return undefined;
  }
  return addon.exports instanceof ArrayBuffer ? new Int32Array(addon.exports) : undefined;
}
