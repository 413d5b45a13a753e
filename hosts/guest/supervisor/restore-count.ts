import { openSync, writeSync } from 'node:fs';

/** A number that processes map into their memory, to learn at each draw whether their generators were cloned. */
export class RestoreCount {
  readonly #fd: number;
  #count = 0;

  constructor(path: string) {
    this.#fd = openSync(path, 'w');
    this.raise();
  }

  /** In place, as a mapping would not follow a rename. */
  raise(): void {
    writeSync(this.#fd, Int32Array.of(++this.#count), 0, Int32Array.BYTES_PER_ELEMENT, 0);
  }
}
