// Times the console among 100,000 sleeping VMs, on a real bus and a real worker with the model driver.
import { modelHost } from '../../../support/model-fleet.js';
import { ADMIN_TOKEN, gatewayFor } from '../../../support/gateway.js';
import { range } from '../../../support/until.js';
import { World } from '../../../support/world.js';
import { launchBrowser } from './browser.js';
import { seed, seedWakes } from './seed.js';

const [VMS, FORKS, WAKES, TRIES] = [Number(process.argv[2] ?? 100_000), 5000, 10_000, 9];
const [world, endings, table] = [new World(), [], {}];

async function time(what, work) {
  const times = [];
  for (const number of range(TRIES)) {
    const startMs = performance.now();
    await work(number);
    times.push(Math.round(performance.now() - startMs));
  }
  table[what] = { 'first, ms': times[0], 'median, ms': times.toSorted((a, b) => a - b)[TRIES >> 1] };
}

try {
  await world.start(modelHost({ lease: '60s' }));
  for (const name of ['first', 'busy', 'parent']) {
    await world.client.create(name);
    await world.sleep(name);
  }
  await seedWakes(world, 'busy', WAKES);
  await seed(
    world,
    'first',
    range(VMS - FORKS).map((number) => `vm-${number}`),
  );
  await seed(
    world,
    'parent',
    range(FORKS).map((number) => `fork-${number}`),
    { isFork: true },
  );
  const { url } = await gatewayFor({ after: (end) => endings.push(end) }, world);
  const get = async (path) => {
    const response = await fetch(`${url}/console/data/${path}`, {
      headers: { Authorization: `Bearer ${ADMIN_TOKEN}` },
    });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  };
  await time('a page of VMs', () => get('vms'));
  await time('a search', (number) => get(`vms?prefix=vm-${number}7`));
  await time('a timeline', (number) => get(`vms/vm-${number * Math.floor((VMS - FORKS) / TRIES)}`));
  await time(`a timeline of ${WAKES} wakes`, () => get('vms/busy'));
  const browser = await launchBrowser();
  endings.push(() => browser.close());
  await time('opening the page, until a timeline is drawn', async () => {
    const page = await browser.newPage();
    await page.goto(`${url}/#token=${ADMIN_TOKEN}&vm=first`);
    await Promise.all(['#vms a', '.band'].map((selector) => page.locator(selector).first().waitFor()));
    await page.close();
  });
  await time(`a tree of ${FORKS} forks`, () => get('vms/fork-7/family'));
  console.table(table);
} finally {
  await Promise.all(endings.map((end) => end()));
  await world.stop();
}
