// The stored form of a snapshot. `docs/snapshots.md` describes it; a change needs a new `format`.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { MachineSize, Platform } from '../../../schemas/guest/machine.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { Digest } from '../../../schemas/values/names.js';
import { Extent, subtract } from '../extents/extents.js';

/** A piece of a file: the bytes of its extents, concatenated. `digest` is their SHA-256. */
const Chunk = z.object({
  digest: Digest,
  extents: z.array(Extent).min(1),
  /** The ranges among `extents` that have changed since the chunk was made. A restore skips them. */
  outdated: z.array(Extent).optional(),
});
export type Chunk = z.infer<typeof Chunk>;

/** One file of a snapshot. Bytes that no chunk covers are the same as in the base, or zero if there is no base. */
const Part = z.object({ bytes: z.int().min(0), chunks: z.array(Chunk) });
export type Part = z.infer<typeof Part>;

export const Manifest = z.object({
  /** Only format 2 has `outdated`. A template needs none, and so is in format 1. */
  format: z.literal([1, 2]),
  createdAt: z.iso.datetime(),
  /** The digest of the template that this snapshot is a difference from. It is null in a template. */
  base: Digest.nullable(),
  platform: Platform,
  shape: MachineSize,
  guest: z.object({ protocol: z.int(), kernel: Digest, maxMemoryMib: z.int() }),
  compression: z.literal('brotli'),
  // Unknown parts are refused: each name becomes a file name, and an unknown part could not be restored.
  parts: z.strictObject({
    devices: Part,
    memory: Part,
    disk: Part,
    // Only a template has these.
    system: Part.optional(),
    root: Part.optional(),
    kernel: Part.optional(),
    initramfs: Part.optional(),
  }),
});
export type Manifest = z.infer<typeof Manifest>;
export type PartName = keyof Manifest['parts'];

export function partsOf(manifest: Manifest, only?: PartName): [PartName, Part][] {
  return (Object.entries(manifest.parts) as [PartName, Part][]).filter(([name]) => name === (only ?? name));
}

export function chunksOf(manifest: Manifest): Chunk[] {
  return partsOf(manifest).flatMap(([, part]) => part.chunks);
}

/** The ranges that a restore takes from the chunk. */
export function currentExtents({ extents, outdated }: Chunk): Extent[] {
  return outdated ? subtract(extents, outdated) : extents;
}

export function sha256(data: Uint8Array): string {
  return createHash('sha256').update(data).digest('hex');
}

/** A snapshot's digest is the SHA-256 of its manifest, which lists the digest of every chunk. */
export function decodeManifest(digest: string, bytes: Uint8Array): Manifest {
  if (sha256(bytes) !== digest) throw new DamageError(digest, 'its manifest fails its checksum');
  return parseStored(Manifest, bytes, `manifest of snapshot ${digest}`, 'snapshot_damaged');
}

export class DamageError extends TorporError {
  constructor(
    readonly digest: string,
    readonly fault: string,
  ) {
    const remedy =
      'Put the file back from a backup of the store, restore the VM from another snapshot, or delete it.';
    super('snapshot_damaged', `Snapshot ${digest} is damaged: ${fault}. ${remedy}`);
  }
}
