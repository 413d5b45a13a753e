// Links in Chromium: a real dev server, and what one link's page can do to another link and to the console.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { execa } from 'execa';
import { cached, digestOf } from '#dist/hosts/image/cache.js';
import { ADMIN_TOKEN, gatewayFor } from '../../../support/gateway.js';
import { PATIENCE, until } from '../../../support/until.js';
import { launchBrowser } from '../console/browser.js';
import { useAppWorld } from './app-world.js';
import { at, LOCAL_LINKS, makeCertificate, visit, withoutToken } from './visitor.js';

const VITE = 'vite@8.4.6';
const vite = await cached('test-vite', digestOf(VITE), (folder) =>
  execa('npm', ['install', '--prefix', folder, '--ignore-scripts', '--no-audit', VITE]),
);
const world = useAppWorld();
const browser = await launchBrowser('--host-resolver-rules=MAP *.vms.test 127.0.0.1');
after(() => browser.close());

async function newPage(t) {
  const context = await browser.newContext({ ignoreHTTPSErrors: true });
  t.after(() => context.close());
  context.setDefaultTimeout(120_000 * PATIENCE);
  return context.newPage();
}

const moduleSaying = (text) => `document.querySelector('h1').textContent = '${text}';
import.meta.hot.accept();`;

test("Vite's dev server opens through a link, and hot reload works after a sleep", async (t) => {
  await gatewayFor(t, world, LOCAL_LINKS);
  await world.client.create('dev', { memoryMib: 512, checkpoint: 'never' });
  const vm = world.client.vm('dev');
  await vm.files.upload(vite, '/app');
  await vm.files.write('/app/index.html', '<h1></h1><input><script type="module" src="/main.js"></script>');
  await vm.files.write('/app/main.js', moduleSaying('first'));
  await world.client.update('dev', {
    command: ['node_modules/.bin/vite'],
    cwd: '/app',
    http: { port: 5173 },
  });
  const { url } = await vm.url(5173);
  await until('Vite listens', async () => (await visit(url)).status === 200);
  await world.sleep('dev');

  const page = await newPage(t);
  const connected = page.waitForEvent('console', (message) => message.text() === '[vite] connected.');
  await page.goto(url);
  await Promise.all([connected, page.getByText('first').waitFor()]);
  assert.deepEqual([page.url(), await page.evaluate('document.cookie')], [withoutToken(url), '']);
  await page.fill('input', 'not reloaded');

  await world.sleep('dev');
  await vm.files.write('/app/main.js', moduleSaying('second'));
  await page.getByText('second').waitFor();
  assert.equal(await page.inputValue('input'), 'not reloaded');
});

test("a link's page reaches neither another link with the visitor's cookie, nor the console", async (t) => {
  const gateway = await gatewayFor(t, world, { tls: await makeCertificate(world.folder), links: 'vms.test' });
  const vm = await world.app('alice');
  const [mine, theirs] = [await vm.url(8000), await vm.url(8000, { public: true })];
  const page = await newPage(t);
  await page.goto(`${gateway.url}/#token=${ADMIN_TOKEN}`);
  await page.getByText('alice').first().waitFor();

  await page.goto(at(mine.url, '/seen'));
  assert.doesNotMatch(await page.textContent('body'), /torpor/i);
  const secret = `${withoutToken(mine.url)}open`;
  const read = (url) =>
    page.evaluate(
      (target) =>
        fetch(target, { credentials: 'include' }).then(
          (response) => response.text(),
          () => 'blocked',
        ),
      url,
    );
  const socket = secret.replace('https', 'wss');
  const connect = () =>
    page.evaluate(
      (target) =>
        new Promise((resolve) => {
          const opened = new globalThis.WebSocket(target);
          [opened.onopen, opened.onerror] = [() => resolve('open'), () => resolve('blocked')];
        }),
      socket,
    );
  assert.deepEqual([await read(secret), await connect()], ['secret', 'open']);

  await page.goto(at(theirs.url, '/page'));
  assert.deepEqual(
    [await read(secret), await connect(), await read(`${gateway.url}/console/data/vms`)],
    ['blocked', 'blocked', 'blocked'],
  );
  assert.equal(
    await page.evaluate('document.cookie + JSON.stringify([localStorage, sessionStorage])'),
    '[{},{}]',
  );
  await page.setContent(
    `<iframe src="${withoutToken(mine.url)}page"></iframe><a href="${withoutToken(mine.url)}page">go</a>`,
  );
  await page.frameLocator('iframe').getByText('This link is private').waitFor();
  await page.evaluate("document.cookie = 'torpor_link=tossed; Domain=vms.test; Path=/'");
  await page.click('a');
  await page.getByText('the app').waitFor();

  // A page that has the token can show the link in a frame, from the same site or from another.
  for (const outer of [at(theirs.url, '/page'), `${gateway.url}/healthz`]) {
    const embedding = await newPage(t);
    await embedding.goto(outer);
    await embedding.setContent(`<iframe src="${at(mine.url, '/page')}"></iframe>`);
    await embedding.frameLocator('iframe').getByText('the app').waitFor();
    assert.equal(embedding.frames()[1].url(), `${withoutToken(mine.url)}page`);
  }
});
