const NOTHING: Buffer = Buffer.alloc(0);

/**
 * Joins pieces by copying them. Its work and its memory grow with the bytes alone, however small the pieces are and
 * however large the buffers that they are part of.
 */
export class ByteCollector {
  length = 0;
  #buffer = NOTHING;

  get bytes(): Buffer {
    return this.#buffer.subarray(0, this.length);
  }

  add(piece: Uint8Array): void {
    const length = this.length + piece.length;
    if (length > this.#buffer.length) this.#moveTo(Math.max(length, 2 * this.length));
    this.#buffer.set(piece, this.length);
    this.length = length;
  }

  /** Forgets the first `size` bytes. Buffers that `bytes` has returned stay valid. */
  drop(size: number): void {
    this.length -= size;
    this.#buffer = this.length === 0 ? NOTHING : this.#buffer.subarray(size);
    // A small remainder would keep all of a large buffer in memory.
    if (4 * this.length < this.#buffer.buffer.byteLength) this.#moveTo(this.length);
  }

  /** The new buffer is not from Node's pool, in which it would keep its neighbours in memory. */
  #moveTo(capacity: number): void {
    const moved = Buffer.allocUnsafeSlow(capacity);
    this.#buffer.copy(moved, 0, 0, this.length);
    this.#buffer = moved;
  }
}
