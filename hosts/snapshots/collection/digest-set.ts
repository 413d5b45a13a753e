/** Keeps only 60 bits of each digest, to save memory. It is sharded, as one `Set` holds at most 2^24 entries. */
export class DigestSet {
  readonly #shards = new Map<string, Set<number>>();

  add(digest: string): void {
    const [shard, rest] = split(digest);
    this.#shards.set(shard, (this.#shards.get(shard) ?? new Set<number>()).add(rest));
  }

  has(digest: string): boolean {
    const [shard, rest] = split(digest);
    return this.#shards.get(shard)?.has(rest) ?? false;
  }
}

/** Two hexadecimal digits choose the shard. The next 13 are 52 bits, which a number holds exactly. */
function split(digest: string): [string, number] {
  return [digest.slice(0, 2), Number.parseInt(digest.slice(2, 15), 16)];
}
