import { readFileSync, writeFileSync } from 'node:fs';

const LOOK_EVERY_MS = 1000;

/** Notices that any process has written to the disk, so that the host can checkpoint work of which it knows nothing. */
export class DiskWatch {
  #dirtied = readDirtied();

  constructor(onWrite: () => void) {
    setInterval(() => {
      const before = this.#dirtied;
      this.#dirtied = readDirtied();
      if (this.#dirtied !== before) onWrite();
    }, LOOK_EVERY_MS).unref();
  }

  /** Call after a snapshot's sync. What was written up to then is in that snapshot, and must not cause another. */
  synced(): void {
    // Each CPU reports its counts late, unless it is asked.
    writeFileSync('/proc/sys/vm/stat_refresh', '1');
    this.#dirtied = readDirtied();
  }
}

/** The kernel's count of the pages of files that were ever written. Those of a tmpfs are not among them. */
function readDirtied(): string | undefined {
  return /^nr_dirtied (\d+)$/m.exec(readFileSync('/proc/vmstat', 'latin1'))?.[1];
}
