// Times `torpor audit` on a million events of 100,000 VMs, and gives the most memory that each command took.
import assert from 'node:assert/strict';
import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { torporIn } from '../../support/cli.js';
import { range, until } from '../../support/until.js';
import { eventOf, generation, Rig } from './rig.js';

const [EVENTS, WAKES, VMS_AT_ONCE] = [Number(process.argv[2] ?? 1_000_000), 5, 100];
const [rig, table] = [new Rig(), {}];

const historyOf = (vm) =>
  range(WAKES).flatMap((counter) => {
    const data = { generation: generation(counter), host: 'host', timings: { totalMs: 100 } };
    return [
      eventOf(vm, 2 * counter - 1, 'vm.restored', { ...data, reason: 'wake' }),
      eventOf(vm, 2 * counter, 'vm.evicted', { ...data, reason: 'idle' }),
    ];
  });

async function measure(...args) {
  const startMs = performance.now();
  const running = torporIn(rig.folder, ['audit', ...args], {
    env: { NATS_URL: rig.url },
    buffer: { stdout: false },
  });
  running.stdout.resume();
  let peakKib = 0;
  const hasEnded = async () => {
    const status = await readFile(`/proc/${running.pid}/status`, 'utf8').catch(() => '');
    peakKib = Number(/VmHWM:\s+(\d+)/.exec(status)?.[1] ?? peakKib);
    return status === '';
  };
  await until('it has ended', hasEnded, 3_600_000);
  const { exitCode, stderr } = await running;
  assert.equal(exitCode, 0, stderr);
  table[args[0]] = {
    seconds: Math.round((performance.now() - startMs) / 1000),
    MiB: Math.round(peakKib / 1024),
  };
}

try {
  await rig.start();
  for (let first = 0; first * 2 * WAKES < EVENTS; first += VMS_AT_ONCE)
    await rig.publish(...range(VMS_AT_ONCE).flatMap((number) => historyOf(`vm-${first + number}`)));
  await measure('sync');
  await measure('verify');
  await measure('export');
  await measure('sql', 'SELECT * FROM generations');
  console.table(table);
  console.log(
    `The copy has ${Math.round((await stat(join(rig.folder, 'audit.sqlite'))).size / 2 ** 20)} MiB.`,
  );
} finally {
  await rig.stop();
}
