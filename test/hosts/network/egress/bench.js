// npm run bench:egress: one VM downloads a file through its egress proxy, and another without one, in turns.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { SPARE_DELAY_MS } from '#dist/hosts/worker/machines/spares.js';
import { processesIn } from '../../../support/folders.js';
import { isolate } from '../../../support/isolated.js';
import { range } from '../../../support/until.js';
import { World } from '../../../support/world.js';
import { Internet } from '../internet.js';

await isolate(import.meta.url);

const [ROUNDS, BYTES, TARGET] = [9, 64 * 2 ** 20, 0.8];
const WAYS = {
  'HTTPS, by name': 'https://model.test/file',
  'HTTPS, with a bound secret': 'https://git.test/file',
  'HTTP, by name': 'http://model.test:8000/file',
};
const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

const internet = new Internet();
const world = new World();

/** In MiB a second, from the first byte of the response to the last. */
async function download(vm, url) {
  const format = '%{size_download} %{time_starttransfer} %{time_total}';
  const output = await world.sh(vm, `curl -fsS --cacert /root/ca.pem -o /dev/null -w '${format}' ${url}`);
  const [bytes, firstSeconds, lastSeconds] = output.split(' ').map(Number);
  assert.equal(bytes, BYTES);
  return bytes / 2 ** 20 / (lastSeconds - firstSeconds);
}

try {
  await internet.start();
  const file = randomBytes(BYTES);
  for (const site of ['model.test', 'git.test']) await internet.serve(site, 'file', file);
  internet.service = (_request, response) => response.end(file);
  const secrets = join(internet.folder, 'secrets.yaml');
  await writeFile(
    secrets,
    "key: { command: echo sk-bench-value, hosts: git.test, ca: cert.pem, templates: '*' }",
  );
  // The limit on the rate is lifted, as it would make both ways equally fast.
  await world.start((options) => internet.makeHost({ ...options, secrets, networkMbps: 100_000 }));
  const network = ['model.test', 'model.test:8000', 'git.test'];
  for (const [vm, options] of [
    ['direct', {}],
    ['proxied', { network, secrets: ['key'] }],
  ]) {
    await world.client.create(vm, { ...options, checkpoint: 'never', keepalive: '1h' });
    await world.client.exec(vm, ['tee', '/root/ca.pem'], { stdin: internet.certificate });
  }
  await world.sh('proxied', 'cat /usr/local/share/ca-certificates/torpor.crt >> /root/ca.pem');
  const { pid } = (await processesIn(world.folder)).find(({ isProxy }) => isProxy);
  const showMemory = async (when) => {
    const [, kib] = /^RssAnon:\s+(\d+)/m.exec(await readFile(`/proc/${pid}/status`, 'utf8'));
    console.log(`The proxy's own memory ${when}: ${(kib / 1024).toFixed(0)} MiB`);
  };
  await showMemory('at its start');

  for (const [way, url] of Object.entries(WAYS)) {
    const pairs = [];
    for (const round of range(ROUNDS)) {
      const pair = {};
      for (const vm of round % 2 ? ['direct', 'proxied'] : ['proxied', 'direct'])
        pair[vm] = await download(vm, url);
      pairs.push(pair);
    }
    const [direct, proxied] = ['direct', 'proxied'].map((vm) => median(pairs.map((pair) => pair[vm])));
    const ratio = proxied / direct;
    console.log(
      `${way}: ${proxied.toFixed(1)} MiB/s through the proxy, ${direct.toFixed(1)} MiB/s without it: ` +
        `${ratio.toFixed(2)} x (target: at least ${TARGET}, ${ratio >= TARGET ? 'met' : 'missed'})`,
    );
  }
  await showMemory('after the downloads');

  await world.client.create('named', { network });
  const wakesMs = { direct: [], named: [], proxied: [] };
  for (const vm of Object.keys(wakesMs)) {
    while (wakesMs[vm].length < ROUNDS) {
      await world.sleep(vm);
      // The host starts a spare VMM meanwhile, as it would between real wakes.
      await setTimeout(3 * SPARE_DELAY_MS);
      await world.sh(vm, 'true');
      wakesMs[vm].push((await world.events(vm, 'vm.restored')).at(-1).data.timings.totalMs);
    }
  }
  const [plain, named, bound] = Object.values(wakesMs).map((times) => median(times).toFixed(0));
  console.log(
    `A restore: ${plain} ms without a proxy, ${named} ms with names, ${bound} ms with a bound secret too`,
  );
} finally {
  await world.stop();
  await internet.stop();
}
