// Saves the pages that a restored guest has changed since its previous capture.
//
// The pages that it has ever written are the anonymous ones of its private mapping, which any kernel can list. That
// list only grows. Since Linux 6.7, userfaultfd can also mark pages as clean and tell which were written again. Pages
// are then copied while the guest runs, and the pause has only those that were written meanwhile. On older kernels the
// pause has all the anonymous pages, and a long list is shortened by mapping the unchanged ones from their files.
import { MIB } from '../../../schemas/limits.js';
import { runTask } from '../../snapshots/extents/bulk.js';
import type { ChangeWriter } from '../../snapshots/extents/change-writer.js';
import { type Extent, subtract, totalBytes, union } from '../../snapshots/extents/extents.js';
import {
  coveredBy,
  type Layer,
  layersWithin,
  packedMoves,
  targetsOf,
  toMoves,
} from '../../snapshots/extents/layers.js';
import { readProcess } from '../../snapshots/extents/process-memory.js';
import type { GuestMemory } from './guest-memory.js';

/** This much is copied in about the time that a guest takes to freeze. More is copied before the freeze begins. */
const WHILE_FREEZING_BYTES = 16 * MIB;
/** The rounds of copying before the freeze are limited, because a guest may write as fast as its pages are copied. */
const MAX_EARLY_ROUNDS = 3;
/** Up to this much, the pause only copies the pages to a buffer, to be compared and saved later. */
const MAX_BUFFER_BYTES = 32 * MIB;
/** The space in that buffer for what the guest writes as it freezes. */
const FREEZE_BYTES = 4 * MIB;
/** Without tracking, unchanged anonymous pages are mapped from their files once there are this many bytes of them. */
const REMAP_BYTES = 16 * MIB;

/** Buffers are used again, because a thread that was given one keeps it until that thread next collects garbage. */
const spareBuffers: Buffer[] = [];
const SPARE_BUFFERS = 4;

interface MemoryCaptureDeps {
  memory: GuestMemory;
  writer: ChangeWriter;
  /** The template's file, and the previous snapshot's layers. Without those, all that differs from the template is saved. */
  base: string;
  previous: Layer[] | undefined;
  isTracked: boolean;
  /** Every page that is marked as clean is the same in `previous`. It is false after a capture that was not kept. */
  areMarksRight: boolean;
  /** False for an adopted QEMU. */
  isReadable: boolean;
}

/** Call the four methods in their order, each once. */
export class MemoryCapture {
  #isAll: boolean;
  /** The pages that are marked as clean, or were never written, and have yet to be saved. */
  #due: Extent[] = [];
  #buffer: Buffer = Buffer.alloc(0);
  #buffered: Extent[] = [];

  constructor(private readonly deps: MemoryCaptureDeps) {
    this.#isAll = !deps.areMarksRight || !deps.previous;
  }

  async beforeFreeze(): Promise<void> {
    const { memory, writer, previous, isTracked } = this.deps;
    if (!previous) await memory.save(writer, await memory.layerRanges());
    if (!isTracked) return;
    this.#due = await this.#findWritten({ markClean: true });
    for (let round = 0; round < MAX_EARLY_ROUNDS && totalBytes(this.#due) > WHILE_FREEZING_BYTES; round++) {
      await memory.save(writer, this.#due);
      this.#due = await this.#findWritten({ markClean: true });
    }
  }

  async whileFreezing(): Promise<void> {
    const { memory, writer, isTracked, isReadable } = this.deps;
    const bytes = FREEZE_BYTES + (isTracked ? 0 : totalBytes(await this.#findWritten()));
    const saving = memory.save(writer, this.#due);
    if (isReadable && bytes <= MAX_BUFFER_BYTES) this.#buffer = takeBuffer(bytes);
    await saving;
  }

  async inPause({ willResume }: { willResume: boolean }): Promise<void> {
    const { memory, writer, isTracked } = this.deps;
    const { pid, address } = memory.mapping;
    const written = await this.#findWritten();
    const fits = totalBytes(written) <= this.#buffer.length;
    if (fits && (await readProcess(pid, address, written, this.#buffer))) {
      this.#buffered = written;
      return;
    }
    await memory.save(writer, written);
    if (!isTracked && willResume) await this.#remapUnchanged(written);
  }

  async afterPause(): Promise<void> {
    await this.deps.writer.add(this.#buffer, packedMoves(this.#buffered));
    if (this.#buffer.length > 0 && spareBuffers.length < SPARE_BUFFERS) spareBuffers.push(this.#buffer);
  }

  async #findWritten({ markClean = false } = {}): Promise<Extent[]> {
    const { memory, isTracked } = this.deps;
    if (!isTracked) return runTask('privatePages', memory.mapping);
    const written = await runTask('trackedPages', memory.mapping, { isAll: this.#isAll, markClean });
    if (markClean) this.#isAll = false;
    return written;
  }

  /** The pages of this capture's own layer stay anonymous, as the capture may yet fail. */
  async #remapUnchanged(written: Extent[]): Promise<void> {
    const { memory, writer, base, previous } = this.deps;
    const { moves, reverted } = writer.changes;
    const unchanged = subtract(written, union(targetsOf(moves), reverted));
    if (!previous || totalBytes(unchanged) < REMAP_BYTES) return;
    // One page that is still mapped from a layer that has been merged away would keep all of its file on the disk.
    const due = union(unchanged, subtract(await memory.layerRanges({ except: previous }), written));
    const layers = layersWithin(previous, due);
    const fromTemplate = toMoves(subtract(due, coveredBy(layers)));
    await memory.remap(fromTemplate.length > 0 ? [...layers, { file: base, moves: fromTemplate }] : layers);
  }
}

function takeBuffer(bytes: number): Buffer {
  const spare = spareBuffers.pop();
  if (spare && spare.length >= bytes) return spare;
  // Filling the buffer makes the kernel allocate its pages now, and not in the pause.
  return Buffer.from(new SharedArrayBuffer(2 ** Math.ceil(Math.log2(bytes)))).fill(1);
}
