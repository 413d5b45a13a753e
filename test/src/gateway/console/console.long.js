import assert from 'node:assert/strict';
import { after, before, test } from 'node:test';
import { modelHost } from '../../../support/model-fleet.js';
import { ADMIN_TOKEN, gatewayFor } from '../../../support/gateway.js';
import { range } from '../../../support/until.js';
import { World } from '../../../support/world.js';
import { launchBrowser } from './browser.js';
import { seed } from './seed.js';

const HTML = '<img src=x onerror="document.title=1"><b>bold</b>';

const world = new World();
let browser;
before(async () => {
  [browser] = await Promise.all([launchBrowser(), world.start(modelHost({ lease: '15s' }))]);
  await world.client.create('alice', { labels: { [HTML]: HTML } });
  await world.client.vm('alice').fork({ names: ['branch'] });
  await world.client.judge('branch', { verdict: 'lost', reason: HTML });
  await world.sleep('alice');
  await seed(
    world,
    'alice',
    range(30).map((number) => `user-${100 + number}`),
  );
});
after(() => Promise.all([browser?.close(), world.stop()]));

async function open(t, fragment) {
  const page = await browser.newPage();
  t.after(() => page.close());
  const { url } = await gatewayFor(t, world);
  const [faults, urls] = [[], []];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => message.type() === 'error' && faults.push(message.text()));
  page.on('request', (request) => urls.push(request.url()));
  const response = await page.goto(`${url}/${fragment}`);
  return { page, url, faults, urls, response };
}

test('a link opens a live timeline and the fork tree, and what users wrote stays text', async (t) => {
  const { page, url, faults, urls, response } = await open(t, `#token=${ADMIN_TOKEN}`);
  assert.match(response.headers()['content-security-policy'], /^default-src 'none'; script-src 'self';/);
  assert.doesNotMatch(await response.text(), /alice/);
  await page.locator('.band [data-state=asleep]').waitFor({ state: 'attached' });
  assert.equal(page.url(), `${url}/`);
  assert.equal(await page.locator('#summary .chips').textContent(), `${HTML}=${HTML}`);
  assert.match(await page.locator('dl').textContent(), /^Time asleep\d+\.\d%Wakes0/);
  await page.locator('#hosts', { hasText: world.host.id }).waitFor();

  await world.ask('alice');
  await page.locator('#generations tbody tr', { hasText: /^2wake/ }).waitFor();
  assert.match(await page.locator('dl').textContent(), /Wakes1Median wake[\d.]+ m?sGeneration2$/);

  await page.locator('#family').getByRole('link', { name: 'branch' }).click();
  assert.equal(await page.locator('.verdict').textContent(), `Verdict: lost. ${HTML}`);
  assert.equal(await page.locator('main img, main b').count(), 0);
  await page.reload();
  await page.getByRole('heading', { name: 'branch' }).waitFor();
  assert.deepEqual(faults, []);
  assert.deepEqual(
    urls.filter((each) => !each.startsWith(url) || each.includes(ADMIN_TOKEN)),
    [],
  );
});

test('the keyboard alone signs in, searches, turns pages and chooses a VM', async (t) => {
  const { page } = await open(t, '#vm=nobody');
  const { keyboard } = page;
  const enter = (text) => keyboard.insertText(text).then(() => keyboard.press('Enter'));
  await page.locator('#token:focus').waitFor();
  await enter('wrong');
  await page.getByText('The gateway does not know that token.').waitFor();
  await enter(ADMIN_TOKEN);
  await page.getByText('There is no VM named nobody.').waitFor();

  await keyboard.insertText('user-');
  await page.locator('#vms li:first-child', { hasText: 'user-101' }).waitFor();
  await page.getByRole('button', { name: 'Next' }).press('Enter');
  await page.locator('#vms li:first-child', { hasText: 'user-126' }).waitFor();
  for (const key of ['/', 'ArrowDown', 'ArrowDown', 'Enter']) await keyboard.press(key);
  await page.getByRole('heading', { name: 'user-127' }).waitFor();
  assert.match(await page.locator('a[aria-current]:focus').textContent(), /^user-127/);

  await page.getByRole('button', { name: 'Sign out' }).press('Enter');
  assert.doesNotMatch(await page.locator('body').textContent(), /user-/);
  await page.reload();
  await page.locator('#token:focus').waitFor();
});
