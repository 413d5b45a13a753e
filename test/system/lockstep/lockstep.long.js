// Memory and disk stay in lockstep. From one seed, this writes to both at random, and snapshots, forks, rolls back,
// evicts, collects and kills the worker at random. After each step the VM is compared with a model.
// Replay a run with LOCKSTEP_SEED, and make it longer with LOCKSTEP_STEPS.
import assert from 'node:assert/strict';
import { createHash, randomInt } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { collect } from '#dist/hosts/snapshots/collection/collect.js';
import { verifyStore } from '#dist/hosts/snapshots/collection/verify.js';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { openStore } from '#dist/hosts/snapshots/stores/open-store.js';
import { range, until } from '../../support/until.js';
import { useWorld } from '../../support/world.js';

const SEED = Number(process.env.LOCKSTEP_SEED ?? randomInt(2 ** 31));
const STEPS = Number(process.env.LOCKSTEP_STEPS ?? 70);
const [BLOCK, BLOCKS] = [4096, 4096];
const MAX_VMS = 4;
const SCRIBE = ['python3', '-c', readFileSync(new URL('../../fixtures/scribe.py', import.meta.url), 'utf8')];
const KILL_STEPS = ['capture:frozen', 'capture:saved', 'capture:sealed', 'upload:done'];

const world = useWorld({ agent: null });

let draws = 0;
const below = (limit) => createHash('sha256').update(`${SEED} ${draws++}`).digest().readUInt32BE() % limit;
const pick = (items) => items[below(items.length)];

/** The model of each VM and of each snapshot, by name. A model never changes, so they can share one. */
const [vms, snapshots] = [new Map(), new Map()];

function edited(model, edits) {
  const [memory, disk] = model.map((part) => Buffer.from(part));
  for (const { kind, block, count, text } of edits) {
    const [start, end] = [block * BLOCK, (block + count) * BLOCK];
    const data = createHash('sha256').update(text).digest();
    if (kind === 'memory' || kind === 'free') memory.fill(kind === 'free' ? 0 : data, start, end);
    else if (kind === 'disk') disk.fill(data, start, end);
    else disk.fill(0, start);
  }
  return [memory, disk];
}

async function writeAndCompare(vm, edits = []) {
  vms.set(vm, edited(vms.get(vm), edits));
  const expected = vms.get(vm).map((part) => createHash('md5').update(part).digest('hex'));
  assert.deepEqual(await world.ask(vm, JSON.stringify(edits)), expected, `the memory and the file of ${vm}`);
}

function write(vm) {
  const edits = range(1 + below(8)).map(() => {
    const count = pick([1, 1, 5, 40, 900]);
    const kind = pick(['memory', 'memory', 'memory', 'free', 'disk', 'disk', 'disk', 'disk', 'shorten']);
    return { kind, block: below(BLOCKS - count), count, text: String(below(1e9)) };
  });
  return writeAndCompare(vm, edits);
}

async function snapshot(vm) {
  snapshots.set((await world.client.snapshot(vm)).name, vms.get(vm));
}

async function fork(vm, step) {
  const name = `fork-${step}`;
  const [child] = (await world.client.vm(vm).fork({ names: [name] })).children;
  assert.ifError(child.error);
  vms.set(name, vms.get(vm));
  await writeAndCompare(name);
  if (vms.size <= MAX_VMS) return;
  const gone = pick([...vms.keys()].filter((each) => each !== vm));
  vms.delete(gone);
  await world.client.delete(gone);
}

async function rollBack(vm) {
  const name = pick([...snapshots.keys()]);
  await world.client.restore(vm, { snapshot: name });
  vms.set(vm, snapshots.get(name));
}

async function evictAndForget(vm) {
  const { snapshots: pointers } = await world.sleep(vm);
  // Forks that have not been captured yet have their parent's copy, which the store may lack.
  await untilAllStored();
  await rm(join(world.host.dataDir, 'cache', pointers.local), { recursive: true, force: true });
}

function untilAllStored() {
  const isStored = ({ snapshots: { local, stored } }) => local === stored;
  return until('all is stored', async () => (await world.client.list()).every(isStored));
}

/** With no grace period, it must not overlap an upload. Two runs remove all that is unused. */
async function collectAll() {
  const doomed = snapshots.size > 3 && pick([...snapshots.keys()]);
  if (doomed) await world.client.deleteSnapshot(doomed).then(() => snapshots.delete(doomed));
  for (const vm of vms.keys()) await world.sleep(vm);
  const store = await openStore({ location: world.store });
  for (const run of range(2))
    assert.equal((await collect(world.bus, store, { graceMs: 0 })).obstacle, null, `run ${run}`);
  assert.deepEqual((await verifyStore(world.bus, store)).hurt, []);
}

/** The VMM lives on and is adopted, or else is killed too, and the VM replays its messages. */
async function killInCapture(vm, step) {
  await write(vm);
  const { died } = await world.host.killAt(pick(KILL_STEPS), vm);
  const working = pick([snapshot, snapshot, (name) => world.sleep(name)])(vm, step);
  await died;
  if (below(3) === 0) for (const { pid } of await world.machines()) process.kill(pid, 'SIGKILL');
  await world.host.start();
  await working;
}

async function failCapture(vm) {
  await write(vm);
  await world.host.failAt(pick(['capture:saved', 'capture:sealed']), vm);
  // A quiet checkpoint may meet the failure first.
  await snapshot(vm).catch((error) => assert.equal(error.code, 'machine_failed'));
}

const evict = (vm) => world.client.evict(vm);
const ACTIONS = [write, write, write, snapshot, snapshot, fork, fork, rollBack, rollBack, evict, evict];
const RARE_ACTIONS = [evictAndForget, collectAll, killInCapture, killInCapture, failCapture];

test(`each VM has the memory and the file of its model after each of ${STEPS} steps (seed ${SEED})`, async (t) => {
  t.after(stopBulkThreads);
  await world.client.create('first', { command: SCRIBE, keepalive: '1h' });
  vms.set('first', [Buffer.alloc(BLOCKS * BLOCK), Buffer.alloc(BLOCKS * BLOCK)]);
  await write('first');
  await snapshot('first');
  const done = [];
  for (const step of range(STEPS)) {
    const [action, vm] = [pick([...ACTIONS, ...RARE_ACTIONS]), pick([...vms.keys()])];
    done.push(`${action.name} ${vm}`);
    try {
      await action(vm, step);
      await (below(2) === 0 ? write(vm) : writeAndCompare(vm));
    } catch (error) {
      t.diagnostic(done.join(', '));
      throw error;
    }
  }
  await collectAll();
  for (const name of await readdir(join(world.host.dataDir, 'cache')))
    await rm(join(world.host.dataDir, 'cache', name), { recursive: true, force: true });
  for (const vm of vms.keys()) await writeAndCompare(vm);
});
