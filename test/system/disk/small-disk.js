// A small file system for a test file that has called `isolate`, so that no other process sees the mount.
import assert from 'node:assert/strict';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { freeBytesIn } from '#dist/hosts/snapshots/extents/files.js';
import { MIB } from '#dist/schemas/limits.js';
import { killProcessesIn, makeFolder, removeFolder } from '../../support/folders.js';
import { until } from '../../support/until.js';

export class SmallDisk {
  #fillers = [];

  static async mount(sizeMib) {
    assert.ok(process.env.TORPOR_TEST_ISOLATED);
    const disk = new SmallDisk();
    disk.folder = await makeFolder();
    await execa('mount', ['-t', 'tmpfs', '-o', `size=${sizeMib}m`, 'tmpfs', disk.folder]);
    return disk;
  }

  /** Takes all but `leftMib` of what is free. */
  async fill(leftMib = 0) {
    const file = join(this.folder, `filler-${this.#fillers.length}`);
    this.#fillers.push(file);
    const mayFail = { reject: false, env: { LC_ALL: 'C' } };
    // A host or a bus on this disk can take some of the space between the measurement and the allocation.
    await until('the free space is taken', async () => {
      const bytes = (await freeBytesIn(this.folder)) - Math.max(leftMib, 1) * MIB;
      if (bytes <= 0) return true;
      const { failed, stderr } = await execa('fallocate', ['--length', String(bytes), file], mayFail);
      if (failed) assert.match(stderr, /No space left/);
      return !failed;
    });
    if (leftMib > 0) return;
    const { stderr } = await execa(
      'dd',
      ['if=/dev/zero', `of=${file}`, 'oflag=append', 'conv=notrunc'],
      mayFail,
    );
    assert.match(stderr, /No space left/);
  }

  async free() {
    for (const file of this.#fillers.splice(0)) await rm(file, { force: true });
  }

  async unmount() {
    await killProcessesIn(this.folder);
    await execa('umount', ['--lazy', this.folder]);
    await removeFolder(this.folder);
  }
}
