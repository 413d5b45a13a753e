// Real VMs on a driver alone, with no bus or worker.
import assert from 'node:assert/strict';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before } from 'node:test';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { totalBytes } from '#dist/hosts/snapshots/extents/extents.js';
import { currentExtents } from '#dist/hosts/snapshots/format/manifest.js';
import { Guest, newToken } from '#dist/hosts/worker/machines/guest.js';
import { savedStateOf } from '#dist/hosts/worker/machines/restorable.js';
import { PROTOCOL_VERSION } from '#dist/schemas/guest/protocol.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { placeTemplate, probeDriver } from '../../support/template.js';

/** How much of a snapshot's part is in chunks that `previous` lacks. Without that, how much differs from the template. */
export function addedBytes({ manifest }, part, previous = undefined) {
  const known = new Set(previous?.manifest.parts[part].chunks.map(({ digest }) => digest));
  return totalBytes(
    manifest.parts[part].chunks.filter(({ digest }) => !known.has(digest)).flatMap(currentExtents),
  );
}

export function useRig() {
  const rig = new Rig();
  before(() => rig.start());
  after(async () => {
    await stopBulkThreads();
    await removeFolder(rig.top);
  });
  return rig;
}

class Rig {
  async start() {
    this.top = await makeFolder();
    this.driver = await probeDriver(this.top);
    // Longer than a socket's path may be, and with characters that QEMU's options give a meaning.
    this.root = join(this.top, `a, b=c: ${'x'.repeat(110)}`);
    this.template = await placeTemplate(join(this.root, 'cache'));
    const { shape, platform } = this.template.manifest;
    const file = (part) => join(this.template.folder, part);
    this.model = { shape, platform };
    this.base = { memory: file('memory'), disk: file('disk'), system: file('system'), root: file('root') };
  }

  newFolder() {
    return join(this.root, newToken());
  }

  async restore(snapshot = this.template, folder = this.newFolder(), driver = this.driver) {
    const empty = await driver.prepare(folder, this.model, this.base);
    const guest = new Guest(await empty.load(savedStateOf(snapshot)), PROTOCOL_VERSION);
    guest.baseline.setLoaded(snapshot);
    return this.run(guest);
  }

  async run(guest, memoryMib = 256) {
    await guest.resume();
    await guest.thaw({ agent: null, env: {}, memoryMib });
    return guest;
  }

  async sh({ execs }, script) {
    const spec = { command: ['sh', '-ec', script], env: {}, stdin: '', live: false, timeoutMs: 300_000 };
    const key = newToken();
    const { exitCode, stdout, stderr } = await execs.run(key, spec);
    await execs.forget(key);
    assert.equal(exitCode, 0, atob(stderr));
    return atob(stdout).trim();
  }

  /** Returns the snapshot of a new machine that has run `script`. */
  async captureOnce(script) {
    const guest = await this.restore();
    await this.sh(guest, script);
    return this.capture(guest).finally(() => guest.kill());
  }

  /** Returns a snapshot. `meddle` is called with its folder just before the pause. */
  async capture(guest, { meddle, afterPause, isKept = true } = {}) {
    const folder = this.newFolder();
    await mkdir(folder);
    const { digest, manifest } = this.template;
    const metadata = { base: digest, ...this.model, guest: manifest.guest };
    const beforePause = () => guest.link.freeze().then(() => meddle?.(folder));
    const snapshot = await guest.baseline.capture(folder, metadata, { beforePause, afterPause });
    if (isKept) guest.baseline.setCaptured(snapshot);
    await guest.baseline.settled;
    return snapshot;
  }
}
