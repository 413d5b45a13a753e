/**
 * Joins pieces by copying them. Its work and its memory grow with the bytes alone, however small the pieces are and
 * however large the buffers that they are part of.
 */
export class ByteCollector {
  length = 0;
  #buffer = Buffer.alloc(0);

  get bytes(): Buffer {
    return this.#buffer.subarray(0, this.length);
  }

  add(piece: Uint8Array): void {
    const length = this.length + piece.length;
    if (length > this.#buffer.length) {
      const larger = Buffer.allocUnsafe(Math.max(length, 2 * this.length));
      this.#buffer.copy(larger, 0, 0, this.length);
      this.#buffer = larger;
    }
    this.#buffer.set(piece, this.length);
    this.length = length;
  }

  /** Forgets the first `size` bytes. */
  drop(size: number): void {
    this.length -= size;
    this.#buffer = this.length === 0 ? Buffer.alloc(0) : this.#buffer.subarray(size);
  }
}
