// What the Firecracker driver asks, and how it takes each answer, against a stand-in that needs no KVM.
// `npm run test:firecracker` has the real program.
import assert from 'node:assert/strict';
import { mkdir, open, readdir, readFile, stat, statfs, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { featuresAmong, readBaseline } from '#dist/hosts/drivers/firecracker/cpu.js';
import { FirecrackerDriver } from '#dist/hosts/drivers/firecracker/driver.js';
import { findFirecracker, findJailer } from '#dist/hosts/drivers/firecracker/installation.js';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { union } from '#dist/hosts/snapshots/extents/extents.js';
import { createSparse } from '#dist/hosts/snapshots/extents/files.js';
import { splitMoves, targetsOf, without } from '#dist/hosts/snapshots/extents/layers.js';
import { newToken } from '#dist/hosts/worker/machines/guest.js';
import { folderFor, machinesIn } from '../../../support/folders.js';
import { api, assertConforms } from './firecracker-api.js';

const [PAGE, MIB] = [4096, 1024 * 1024];
const SHAPE = { vcpus: 1, memoryMib: 1152, diskMib: 1 };
const PLATFORM = {
  ...{ driver: 'firecracker', version: '1.17.0', accelerator: 'kvm', devices: 'mmio-1', cpu: 'host' },
  ...{
    cpuFeatures: ['aes', 'avx2'],
    cpuVendor: 'AuthenticAMD',
    hostKernel: '6.1.0-18-amd64',
    stateFormat: '12.0.0',
  },
};
const ICE_LAKE = { vendor: 'GenuineIntel', signature: '6/106/6', name: 'Xeon 8375C' };
const STAND_IN = fileURLToPath(new URL('../../../fixtures/firecracker.js', import.meta.url));

after(stopBulkThreads);

async function setUp(t, { cpu = undefined, hasExactHoles = true, hasDiscard = false } = {}) {
  const folder = await folderFor(t);
  const at = (name) => join(folder, name);
  await writeFile(
    at('firecracker'),
    `#!/bin/sh\nexec '${process.execPath}' '${STAND_IN}' '${folder}' "$@"\n`,
    { mode: 0o755 },
  );
  const files = Object.fromEntries(
    ['kernel', 'initramfs', 'system', 'root', 'disk', 'memory', 'devices'].map((name) => [name, at(name)]),
  );
  for (const [name, file] of Object.entries(files))
    await createSparse(file, name === 'memory' ? SHAPE.memoryMib * MIB : MIB);
  const programs = { firecracker: at('firecracker'), jailer: undefined };
  const driver = new FirecrackerDriver({
    programs,
    platform: PLATFORM,
    baseline: await readBaseline(cpu, ICE_LAKE),
    hasExactHoles,
    hasDiscard,
  });
  const pristine = { devices: files.devices, memory: [], disk: [] };
  const newFolder = () => at(`machines/${newToken()}`);
  const script = (value) => writeFile(at('script.json'), JSON.stringify(value));
  await script({});
  return {
    ...{ folder, driver, files, script, newFolder },
    restore: async (from = pristine, where = newFolder()) =>
      (await driver.prepare(where, { shape: SHAPE, platform: PLATFORM }, files)).load(from),
    requests: async () =>
      (await readFile(at('requests.jsonl'), 'utf8'))
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line)),
    /** Returns the whole state, with the capture's changes as its first layer. */
    capture: async (machine, previous = undefined) => {
      const into = at(newToken());
      await mkdir(into);
      const { devices, memory, disk } = await machine.capture(into, previous, { async beforePause() {} });
      const layersOf = ({ file, moves, reverted }, older = []) =>
        [
          { file, moves },
          ...older.map((layer) => ({
            ...layer,
            moves: without(layer.moves, union(targetsOf(moves), reverted)),
          })),
        ].filter((layer) => layer.moves.length > 0);
      return { devices, memory: layersOf(memory, previous?.memory), disk: layersOf(disk, previous?.disk) };
    },
    pristine,
  };
}

/** The number and the first byte of each page that differs from the template. */
async function pagesOf({ memory }) {
  const pages = [];
  for (const { file, moves } of memory) {
    const handle = await open(file);
    for (const [position, to] of splitMoves(moves, PAGE))
      pages.push([to / PAGE, (await handle.read({ position, length: 1 })).buffer[0]]);
    await handle.close();
  }
  return pages.sort(([a], [b]) => a - b);
}

const skip = !api && "FIRECRACKER_API does not name Firecracker's firecracker.yaml";

test("every request conforms to Firecracker's API", { skip }, async (t) => {
  const custom = join(await folderFor(t), 'cpu.json');
  const modifiers = [
    { leaf: '0x7', subleaf: '0x0', flags: 1, modifiers: [{ register: 'ebx', bitmap: '0b0xxxxx' }] },
  ];
  await writeFile(custom, `\ufeff${JSON.stringify({ cpuid_modifiers: modifiers })}\r\n`);
  const all = [];
  for (const cpu of [undefined, 't2cl', custom]) {
    const { driver, files, newFolder, restore, capture, requests } = await setUp(t, {
      cpu,
      hasExactHoles: cpu !== custom,
    });
    const booted = await driver.boot(newFolder(), SHAPE, files);
    await booted.resume();
    const folder = newFolder();
    const restored = await restore(await capture(booted), folder);
    await restored.resume();
    await restored.grow(700);
    await driver.adopt(folder);
    await Promise.all([booted.kill(), restored.kill()]);
    all.push(...(await requests()));
  }
  all.forEach(assertConforms);
  assert.deepEqual([...new Set(all.map(({ method, path }) => `${method} ${path}`))].sort(), [
    'GET /',
    ...['GET /hotplug/memory', 'PATCH /hotplug/memory', 'PATCH /vm', 'PUT /actions', 'PUT /boot-source'],
    ...[
      'PUT /cpu-config',
      'PUT /drives/disk',
      'PUT /drives/root',
      'PUT /drives/system',
      'PUT /hotplug/memory',
    ],
    ...['PUT /machine-config', 'PUT /network-interfaces/eth0', 'PUT /serial', 'PUT /snapshot/create'],
    ...['PUT /snapshot/load', 'PUT /vsock'],
  ]);
  assert.ok(all.some(({ body }) => body?.cpu_template === 'T2CL'));
  assert.doesNotMatch(JSON.stringify(all.map(({ body }) => body)), /":"\//, 'no path is absolute');
  const load = all.find(({ path }) => path === '/snapshot/load');
  assert.throws(
    () => assertConforms({ ...load, body: { ...load.body, drive_overrides: [] } }),
    /additional properties/,
  );
});

test('a load comes first in its process, tracks dirty pages and leaves the machine paused', async (t) => {
  const { restore, requests } = await setUp(t);
  const machine = await restore();
  const [serial, load] = await requests();
  assert.deepEqual([serial.path, load.path], ['/serial', '/snapshot/load']);
  assert.deepEqual([load.body.track_dirty_pages, load.body.resume_vm], [true, false]);
  assert.equal(await text(await machine.connect()), 'first words', 'what follows the greeting is kept');
  await machine.kill();
  assert.match(await machine.exited, /Firecracker ended/);
});

const LOAD_FAILURES = [
  ['An error occurred when deserializing the json body of a request', 'survives', 'machine_failed'],
  [
    'Loading a microVM snapshot not allowed after configuring boot-specific resources',
    'survives',
    'machine_failed',
  ],
  ['The requested operation is not supported after starting the microVM', 'survives', 'machine_failed'],
  ['Failed to open snapshot file', 'exits', 'machine_failed'],
  ['CRC64 validation failed', 'exits', 'machine_failed'],
  ['Invalid data version', 'exits', 'incompatible'],
  ['bitcode error', 'exits', 'incompatible'],
  ['Total sum of memory regions exceeds largest possible file offset', 'exits', 'machine_failed'],
  ['Unknown Network Device', 'exits', 'machine_failed'],
  ['Unknown Vsock Device', 'exits', 'machine_failed'],
  ['Error manipulating the backing file', 'exits', 'machine_failed'],
  ['Failed to restore devices: Error binding to the host-side Unix socket', 'exits', 'machine_failed'],
  ['Failed to restore vCPUs', 'exits', 'incompatible'],
  ['Failed to set all KVM MSRs', 'exits', 'incompatible'],
  ['Could not set TSC scaling', 'exits', 'incompatible'],
  ['clock_realtime requested but not present in the snapshot state', 'exits', 'machine_failed'],
  ['Failed to open snapshot file', 'exits without an answer', 'machine_failed'],
  ['Failed to restore vCPUs', 'exits without an answer', 'incompatible'],
];
for (const [words, then, code] of LOAD_FAILURES) {
  test(`a load that fails with "${words}" and ${then} is ${code}, and leaves nothing`, async (t) => {
    const { folder, script, restore } = await setUp(t);
    const fault = `Load snapshot error: ${words}`;
    await script({
      '/snapshot/load': then.includes('without') ? { drop: fault } : { fault, exit: then === 'exits' },
    });
    const message = new RegExp(
      `could not restore the VM: .*${words}${code === 'incompatible' ? '.*--boot' : ''}`,
    );
    await assert.rejects(restore(), { code, message, retryable: code === 'machine_failed' });
    assert.deepEqual([await machinesIn(folder), await readdir(join(folder, 'machines'))], [[], []]);
  });
}

test('diffs add up, and after a failure the next snapshot is a full one, also for the worker that adopts', async (t) => {
  const { driver, script, restore, capture, requests, newFolder, pristine } = await setUp(t);
  const folder = newFolder();
  let machine = await restore(undefined, folder);
  let saved = pristine;
  const captureOf = async (pages) => {
    await script({ pages });
    await machine.keep((saved = await capture(machine, saved)));
    return pagesOf(saved);
  };
  assert.deepEqual(
    await captureOf([
      [1, 11],
      [2, 12],
    ]),
    [
      [1, 11],
      [2, 12],
    ],
  );
  assert.deepEqual(
    await captureOf([
      [2, 0],
      [9, 19],
    ]),
    [
      [1, 11],
      [9, 19],
    ],
    'a page is as in the template again',
  );

  await script({ '/snapshot/create': { fault: 'No space left on device' } });
  await assert.rejects(capture(machine, saved), { code: 'machine_failed', message: /No space left/ });
  machine = await driver.adopt(folder);
  assert.deepEqual(
    await captureOf([
      [5, 15],
      [9, 19],
    ]),
    [
      [5, 15],
      [9, 19],
    ],
  );
  assert.deepEqual(await captureOf([[6, 16]]), [
    [5, 15],
    [6, 16],
    [9, 19],
  ]);
  const types = (await requests()).flatMap(({ body }) => body?.snapshot_type ?? []);
  assert.deepEqual(types, ['Diff', 'Diff', 'Diff', 'Full', 'Diff']);
  await machine.kill();
});

test('a machine that hibernates leaves its memory and disk for its next wake, unless another maps them or they were written', async (t) => {
  const { script, restore, capture, newFolder, pristine } = await setUp(t);
  const inodesIn = (folder) =>
    Promise.all(['memory', 'disk'].map(async (name) => (await stat(join(folder, name))).ino));
  const firstBytes = async (folder, name, pages) => {
    const handle = await open(join(folder, name));
    const read = async (page) => (await handle.read({ position: page * PAGE, length: 1 })).buffer[0];
    return Promise.all(pages.map(read)).finally(() => handle.close());
  };
  const wake = async (saved) => {
    const folder = newFolder();
    const machine = await restore(saved, folder);
    const sleep = async (pages, block) => {
      await writeFile(join(folder, 'disk'), Buffer.alloc(PAGE, block), { flag: 'r+' });
      await script({ pages });
      const next = await capture(machine, saved);
      await machine.keep(next);
      await machine.kill();
      return next;
    };
    const contents = [
      await firstBytes(folder, 'memory', [1, 2, 3]),
      await firstBytes(folder, 'disk', [0]),
    ].flat();
    // An open file keeps its inode's number from being used again.
    for (const name of ['memory', 'disk'])
      await open(join(folder, name)).then((file) => t.after(() => file.close()));
    return { machine, sleep, contents, inodes: await inodesIn(folder), folder };
  };

  const first = await wake(
    await (
      await wake(pristine)
    ).sleep(
      [
        [1, 11],
        [2, 12],
      ],
      1,
    ),
  );
  const saved = await first.sleep(
    [
      [2, 0],
      [3, 13],
    ],
    2,
  );
  const second = await wake(saved);
  assert.deepEqual(
    [first.contents, second.contents, second.inodes],
    [[11, 12, 0, 1], [11, 0, 13, 2], first.inodes],
  );

  const fork = await wake(saved);
  assert.deepEqual([fork.contents, fork.inodes[0]], [second.contents, second.inodes[0]]);
  const last = await second.sleep([[1, 21]], 3);
  assert.deepEqual(await firstBytes(fork.folder, 'memory', [1]), [11]);
  for (const name of await readdir(dirname(last.devices)))
    if (name.includes('whole')) await writeFile(join(dirname(last.devices), name), 'damage', { flag: 'r+' });
  const third = await wake(last);
  assert.deepEqual(third.contents, [21, 0, 13, 3]);
  await Promise.all([fork.machine.kill(), third.machine.kill()]);
});

test('only a release that has it is asked to let the guest discard blocks', async (t) => {
  for (const hasDiscard of [false, true]) {
    const { driver, files, newFolder, requests } = await setUp(t, { hasDiscard });
    await (await driver.boot(newFolder(), SHAPE, files)).kill();
    const paths = (await requests()).filter(({ body }) => body?.discard).map(({ path }) => path);
    assert.deepEqual(paths, hasDiscard ? ['/drives/disk'] : []);
  }
});

test('a capture that could fill the disk is refused before the guest is frozen', async (t) => {
  const { driver, files, folder, newFolder } = await setUp(t, { hasExactHoles: false });
  const { bavail, bsize } = await statfs(folder);
  const memoryMib = 128 * Math.ceil((bavail * bsize) / MIB / 128) + 1024;
  const machine = await driver.boot(newFolder(), { ...SHAPE, memoryMib }, files);
  await machine.grow(memoryMib);
  const capture = machine.capture(folder, undefined, { beforePause: () => assert.fail('it was frozen') });
  await assert.rejects(capture, { code: 'disk_full', message: /may need \d+ MiB/ });
  await machine.kill();
});

test('where holes are not exact, every snapshot is a full one', async (t) => {
  const { restore, capture, requests, pristine } = await setUp(t, { hasExactHoles: false });
  const machine = await restore();
  await capture(machine, pristine);
  assert.equal((await requests()).at(-1).body.snapshot_type, 'Full');
  await machine.kill();
});

test('a snapshot runs on another patch of its release and on a later kernel, and on nothing else', async (t) => {
  const { driver } = await setUp(t);
  const refusal = (change) => driver.refusal({ ...PLATFORM, ...change });
  for (const change of [{ version: '1.17.3' }, { hostKernel: '5.10.0' }, { hostKernel: '6.1.99' }])
    assert.equal(refusal(change), undefined);
  assert.match(refusal({ version: '1.16.2' }), /needs Firecracker 1.16.2, and this host has 1.17.0/);
  assert.match(refusal({ version: '1.17.1', stateFormat: '13.0.0' }), /needs Firecracker 1.17.1/);
  assert.match(refusal({ hostKernel: '6.18.2' }), /needs Linux 6.18 or later, and this host has 6.1/);
  assert.deepEqual(driver.platformSeen(['aes', 'hypervisor']).cpuFeatures, ['aes']);
});

test('a guest is shown neither vmx nor svm, even by a custom template that sets them', async (t) => {
  const custom = join(await folderFor(t), 'cpu.json');
  const setAll = (leaf) => ({
    leaf,
    subleaf: '0x0',
    flags: 0,
    modifiers: [{ register: 'ecx', bitmap: '0b11111111' }],
  });
  const msrs = [{ addr: '0x10a', bitmap: '0b0' }];
  await writeFile(
    custom,
    JSON.stringify({ cpuid_modifiers: ['0x1', '0x80000001'].map(setAll), msr_modifiers: msrs }),
  );
  for (const cpu of [undefined, custom]) {
    const { driver, files, newFolder, requests } = await setUp(t, { cpu });
    await (await driver.boot(newFolder(), SHAPE, files)).kill();
    const { body } = (await requests()).findLast(({ path }) => path === '/cpu-config');
    // As Firecracker applies them, to a CPU that has every feature.
    const ecx = { '0x1': [...'11111111'], '0x80000001': [...'11111111'] };
    for (const { leaf, modifiers } of body.cpuid_modifiers) {
      const bits = [...modifiers[0].bitmap.slice(2).padStart(8, 'x')];
      ecx[leaf] = bits.map((bit, index) => (bit === 'x' ? ecx[leaf][index] : bit));
    }
    assert.deepEqual([ecx['0x1'].join(''), ecx['0x80000001'].join('')], ['11011111', '11111011']);
    assert.deepEqual(body.msr_modifiers, cpu && msrs);
  }
});

test('a new snapshot does not need nesting, and one whose guest saw it still runs', async (t) => {
  assert.deepEqual(featuresAmong(['svm', 'aes', 'vmx']), ['aes']);
  const { driver } = await setUp(t);
  assert.equal(driver.refusal({ ...PLATFORM, cpuFeatures: ['aes', 'svm'] }), undefined);
});

test("each of Firecracker's own CPU templates is taken on its CPUs, and refused by name on others", async () => {
  for (const [vendor, signature, expected] of [
    ['GenuineIntel', '6/85/4', 'C3 T2 T2S'],
    ['GenuineIntel', '6/85/7', 'C3 T2 T2S T2CL'],
    ['GenuineIntel', '6/106/6', 'C3 T2 T2CL'],
    ['GenuineIntel', '6/85/11', ''],
    ['GenuineIntel', '6/143/8', ''],
    ['AuthenticAMD', '25/1/1', 'T2A'],
    ['AuthenticAMD', '25/17/1', ''],
  ]) {
    const taken = [];
    for (const cpu of ['C3', 'T2', 'T2S', 'T2CL', 'T2A']) {
      await readBaseline(cpu, { vendor, signature, name: 'a CPU' }).then(
        ({ builtIn }) => taken.push(builtIn),
        ({ code }) => assert.equal(code, 'invalid_request'),
      );
    }
    assert.equal(taken.join(' '), expected, signature);
  }
  await assert.rejects(readBaseline('t2a', ICE_LAKE), {
    message:
      "Firecracker's CPU template T2A runs only on AMD Milan, and this host has Xeon 8375C (family/model/stepping 6/106/6). Leave --cpu out, or give it C3, T2, T2CL or the path of a custom CPU template in JSON.",
  });
});

test('bad releases, a jailer of another release and a bad baseline are refused by name', async (t) => {
  const folder = await folderFor(t);
  const install = (variable, version) => {
    process.env[variable] = join(folder, variable);
    return writeFile(process.env[variable], `#!/bin/sh\necho Program v${version}\n`, { mode: 0o755 });
  };
  for (const [version, message] of [
    ['1.16.0', /die after a restore/],
    ['1.16.1', /vsock can hang/],
    ['1.9.1', /use 1.17.0/],
  ]) {
    await install('FIRECRACKER_BIN', version);
    await assert.rejects(findFirecracker(), { code: 'not_installed', message });
  }
  await install('FIRECRACKER_BIN', '1.16.2');
  await install('JAILER_BIN', '1.17.0');
  await assert.rejects(findJailer(await findFirecracker()), /jailer is 1.17.0 and Firecracker is 1.16.2/);
  await assert.rejects(readBaseline('Haswell'), { code: 'invalid_request', message: /one of C3, T2/ });
  await assert.rejects(readBaseline(process.env.JAILER_BIN), {
    code: 'invalid_request',
    message: /malformed JSON/,
  });
});
