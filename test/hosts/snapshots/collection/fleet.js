import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { startNatsServer } from '#dist/hosts/tools/local/nats-server.js';
import { openStore } from '#dist/hosts/snapshots/stores/open-store.js';
import { upload } from '#dist/hosts/snapshots/stores/upload.js';
import { bindStore } from '#dist/hosts/snapshots/collection/bind.js';
import { collect } from '#dist/hosts/snapshots/collection/collect.js';
import { Bus } from '#dist/src/bus/bus.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { capture } from '../captures.js';
import { makeFolder, removeFolder } from '../../../support/folders.js';

const fixture = async (name) =>
  JSON.parse(await readFile(new URL(`../../../fixtures/format-1/${name}.json`, import.meta.url), 'utf8'));
const [VM, SNAPSHOT, TEMPLATE] = await Promise.all(['vm', 'snapshot', 'template'].map(fixture));

export async function emptyBus(t) {
  const folder = await makeFolder();
  const server = await startNatsServer({ folder: join(folder, 'bus'), port: undefined });
  const bus = await Bus.connect({ url: server.url, name: 'test' });
  t.after(async () => {
    await bus.close();
    await server.stop();
    await removeFolder(folder);
  });
  await ensureStreams(bus);
  return { folder, bus, url: server.url };
}

/** A bus and its store with one template, and the records that hosts would write. */
export async function fleet(t, options = {}) {
  const { folder, bus, url } = await emptyBus(t);
  const { store } = await bindStore(bus, await openStore({ location: join(folder, 'store'), ...options }));
  const write = async (table, value) =>
    table.put(value.name, value, (await table.get(value.name))?.revision ?? 0);
  const base = await capture(folder, 'template');
  await upload(base, store);
  await write(bus.templates, {
    ...TEMPLATE,
    versions: [{ ...TEMPLATE.versions[0], digest: base.digest }],
  });
  const template = { ...VM.vm.template, digest: base.digest };
  return {
    ...{ folder, bus, url, store },
    stored: async (text) => {
      const snapshot = await capture(folder, text, base.digest);
      await upload(snapshot, store);
      return snapshot;
    },
    setVm: (name, { digest }, more = {}) => {
      const pointer = { ...VM.vm.stored, digest };
      return write(bus.vms, {
        ...VM,
        name,
        vm: { ...VM.vm, template, local: pointer, stored: pointer, ...more },
      });
    },
    setSnapshot: (name, { digest }, deletedMs) => {
      const deletedBy = deletedMs === undefined ? null : { seq: 1, timeUs: deletedMs * 1000 };
      return write(bus.snapshots, { ...SNAPSHOT, name, digest, template, deletedBy });
    },
    /** Each run counts as a grace after the last. */
    gc: (through = store) => collect(bus, through, { graceMs: 0 }),
  };
}

/** Runs `action` before the store's `step`th call. `reached` says whether there were that many. */
export function interrupted(store, step, action) {
  let calls = 0;
  const wrapped = { ...store, transfersAtOnce: 1, reached: false };
  for (const name of ['get', 'has', 'put', 'copy', 'delete']) {
    wrapped[name] = async (...args) => {
      if (++calls === step) {
        wrapped.reached = true;
        await action();
      }
      return store[name](...args);
    };
  }
  return wrapped;
}
