// 100,000 sleeping VMs beside 100, each on a real bus and a real worker with the model driver.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { encodeJson } from '#dist/src/bus/stored.js';
import { modelHost, VM_MIB } from '../../support/model-fleet.js';
import { range } from '../../support/until.js';
import { World } from '../../support/world.js';

const [FEW, MANY, WAKES, BURST, CAPACITY] = [100, Number(process.argv[2] ?? 100_000), 100, 1000, 50];
const nameOf = (number) => `vm-${number}`;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** One VM goes to sleep for real. The others are copies of its record, each with an event and a reply. */
async function populate(world, count) {
  await world.start(modelHost({ lease: '15s', memoryMib: CAPACITY * VM_MIB }));
  await world.ask('first', 'count', { template: 'default' });
  await world.sleep('first');
  const [{ value }, [event]] = [await world.bus.vms.get('first'), await world.events('first')];
  const copy = (name) =>
    Promise.all([
      world.bus.js.publish(
        `$KV.torpor_vms.${name}`,
        encodeJson({ ...value, name, vm: { ...value.vm, uid: name } }),
      ),
      world.bus.js.publish(`event.vm.created.${name}`, encodeJson({ ...event, id: name, subject: name })),
      world.bus.js.publish(`vm.reply.${name}.earlier`, '[]'),
    ]);
  for (const names = range(count).map(nameOf); names.length > 0;)
    await Promise.all(names.splice(-200).map(copy));
  // So that its start, with all of them there, counts too.
  await world.host.stop();
  await world.host.start();
}

async function timeWake(world, number) {
  const startMs = performance.now();
  assert.equal((await world.ask(nameOf(number))).length, 2);
  const tookMs = performance.now() - startMs;
  await world.sleep(nameOf(number));
  return tookMs;
}

async function peakMib({ host }) {
  return Math.round(
    Number(/VmHWM:\s+(\d+)/.exec(await readFile(`/proc/${host.pid}/status`, 'utf8'))[1]) / 1024,
  );
}

const [few, many] = [new World(), new World()];
try {
  await populate(few, FEW);
  await populate(many, MANY);
  const times = { few: [], many: [] };
  for (const number of range(WAKES)) {
    times.few.push(await timeWake(few, number));
    times.many.push(await timeWake(many, number * Math.floor(MANY / WAKES)));
  }
  const consumers = await Promise.all(
    [few, many].map(async ({ bus }) => (await bus.jsm.getAccountInfo()).consumers),
  );
  const [fewMs, manyMs] = [median(times.few), median(times.many)];
  console.table({
    [FEW]: {
      'median wake, ms': fewMs.toFixed(1),
      consumers: consumers[0],
      'worker, MiB': await peakMib(few),
    },
    [MANY]: {
      'median wake, ms': manyMs.toFixed(1),
      consumers: consumers[1],
      'worker, MiB': await peakMib(many),
    },
  });
  console.log(`A wake among ${MANY} takes ${(manyMs / fewMs).toFixed(2)} times as long as among ${FEW}.`);
  assert.ok(consumers[1] <= consumers[0]);
  assert.ok((await peakMib(many)) < 200);

  let [pages, listed, startMs] = [0, 0, performance.now()];
  for (let after; after !== null; pages++) {
    const page = await many.client.listPage({ after });
    [after, listed] = [page.next, listed + page.vms.length];
  }
  assert.equal(listed, MANY + 1);
  console.log(
    `All are listed in ${pages} pages and ${((performance.now() - startMs) / 1000).toFixed(0)} s. The worker has had ${await peakMib(many)} MiB.`,
  );

  startMs = performance.now();
  const answers = await Promise.all(
    range(BURST).map((number) => many.ask(nameOf(number), 'count', { wait: '10m' })),
  );
  const { machines } = await many.host.peaks();
  console.log(
    `${answers.length} wakes at once are answered in ${((performance.now() - startMs) / 1000).toFixed(0)} s, with ${machines} machines at most of ${CAPACITY}. The worker has had ${await peakMib(many)} MiB.`,
  );
  assert.ok(machines <= CAPACITY);
} finally {
  await Promise.all([few, many].filter(({ folder }) => folder).map((world) => world.stop()));
}
