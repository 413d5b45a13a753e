import assert from 'node:assert/strict';
import { test } from 'node:test';
import { torporIn } from '../../../../support/cli.js';
import { PATIENCE, until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld({ agent: null });

/** Waits for a checkpoint that began after `sinceMs` to be in the store. */
const storedAfter = (vm, sinceMs) =>
  until('the change is stored', async () => {
    const { stored } = (await world.client.get(vm)).snapshots;
    return (await world.events(vm, 'snapshot.taken')).some(
      ({ time, data }) => data.digest === stored && Date.parse(time) - data.timings.totalMs > sinceMs,
    );
  });

async function killEverything() {
  await world.host.stop('SIGKILL');
  for (const { pid } of await world.machines()) process.kill(pid, 'SIGKILL');
  await world.host.start();
}

test('a file is stored within 10 s, even with a command still open, and outlives every process', async (t) => {
  await world.client.create('writer');
  const vm = world.client.vm('writer');
  const open = world.client.exec('writer', ['sleep', '600']).catch(({ code }) => code);
  await vm.files.write('/data/note', 'kept');
  const writtenMs = Date.now();
  await storedAfter('writer', writtenMs);
  const tookMs = Date.now() - writtenMs;
  t.diagnostic(`stored after ${tookMs} ms`);
  assert.ok(tookMs < 10_000 * PATIENCE, `it took ${tookMs} ms`);
  await killEverything();
  assert.deepEqual([await vm.files.read('/data/note'), await open], ['kept', 'interrupted']);
});

test('what is lost all the same stays in the status, and reads are not counted', async () => {
  await world.client.create('careless', { checkpoint: 'never' });
  const { files, commands } = world.client.vm('careless');
  await files.write('/data/note', 'lost');
  await Promise.all([files.read('/data/note'), files.list('/data'), commands.list()]);
  await killEverything();
  assert.equal(await files.exists('/data/note'), false);
  await world.sleep('careless');
  const { stdout } = await torporIn(world.folder, ['vm', 'show', 'careless', '--url', world.url]);
  assert.match(stdout, /^lost\s+at \S+ it went back to its snapshot, which undid 1 command or file write$/m);
});
