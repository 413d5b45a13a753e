// Real VMs on a driver alone, with no bus or worker.
import assert from 'node:assert/strict';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before } from 'node:test';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { Guest, newToken } from '#dist/hosts/worker/machines/guest.js';
import { PROTOCOL_VERSION } from '#dist/schemas/guest/protocol.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { placeTemplate, probeDriver } from '../../support/template.js';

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
    this.pristine = {
      devices: file('devices'),
      memory: { file: file('memory'), extents: [] },
      disk: { file: file('disk'), extents: [] },
    };
  }

  newFolder() {
    return join(this.root, newToken());
  }

  async restore(capture = this.pristine, folder = this.newFolder()) {
    const empty = await this.driver.prepare(folder, this.model, this.base);
    return this.run(new Guest(await empty.load(capture), PROTOCOL_VERSION));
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

  /** `meddle` is called with the capture's folder just before the pause. */
  async capture(guest, meddle = undefined, afterPause = undefined) {
    const folder = this.newFolder();
    await mkdir(folder);
    return guest.machine.capture(folder, {
      beforePause: () => guest.link.freeze().then(() => meddle?.(folder)),
      afterPause,
    });
  }
}
