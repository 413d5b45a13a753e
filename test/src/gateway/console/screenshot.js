// Makes docs/console.png from real VMs. An argument names another file, and a second one a file for the dark look.
import { setTimeout } from 'node:timers/promises';
import { ADMIN_TOKEN, gatewayFor } from '../../../support/gateway.js';
import { prepareTemplate } from '../../../support/template.js';
import { World } from '../../../support/world.js';
import { launchBrowser } from './browser.js';

/** Seconds without a message, so that the timeline has a shape. */
const NAPS = [14, 22, 9, 26, 15];
const [light = 'docs/console.png', dark] = process.argv.slice(2);
const [world, endings] = [new World(), []];

await prepareTemplate((text) => console.error(`${text}...`), new AbortController().signal);
try {
  await world.start();
  await world.prepareAgent();
  const { client } = world;
  for (const name of ['bob', 'carol', 'pr-1842']) {
    await client.create(name);
    await world.sleep(name);
  }
  await client.create('alice', { snapshot: 'agent', keepalive: '2s', labels: { team: 'support' } });
  for (const seconds of NAPS) {
    await world.ask('alice');
    await world.asleep('alice');
    await setTimeout(seconds * 1000);
  }
  await client.vm('alice').fork({ names: ['alice-plan-a', 'alice-plan-b'] });
  await client.vm('alice-plan-b').fork({ names: ['alice-retry'], keepalive: '5m' });
  await world.ask('alice');
  await world.asleep('alice');
  await setTimeout(NAPS[2] * 1000);

  const { url } = await gatewayFor({ after: (end) => endings.push(end) }, world);
  const browser = await launchBrowser();
  endings.push(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1280, height: 738 } });
  await page.goto(`${url}/#token=${ADMIN_TOKEN}&vm=alice`);
  for (const selector of ['.band', '.tree', '.meter', '#vms a'])
    await page.locator(selector).first().waitFor();
  await page.screenshot({ path: light });
  await page.emulateMedia({ colorScheme: 'dark' });
  if (dark) await page.screenshot({ path: dark });
} finally {
  await Promise.all(endings.map((end) => end()));
  await world.stop();
}
