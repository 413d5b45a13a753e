// npm run bench:webhooks: 500 signed webhooks a second for a minute, and then the same bytes straight to JetStream.
import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { Agent, request } from 'node:http';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { modelHost } from '../../../support/model-fleet.js';
import { torporIn } from '../../../support/cli.js';
import { World } from '../../../support/world.js';

const [RATE, SECONDS, VMS] = [500, Number(process.argv[2] ?? 60), 100];
const bodyOf = (number) => JSON.stringify({ number, text: 'x'.repeat(1000) });

/** On a fixed schedule, whatever the answers do. A time counts from when its request was due. */
async function load(name, send) {
  const startMs = performance.now();
  const sent = [];
  for (let number = 0; number < RATE * SECONDS; number++) {
    const dueMs = startMs + (number * 1000) / RATE;
    while (dueMs > performance.now()) await setTimeout(1);
    sent.push(send(number).then(() => performance.now() - dueMs));
  }
  const times = (await Promise.all(sent)).sort((a, b) => a - b);
  const [p50, p99] = [0.5, 0.99].map((share) => times[Math.floor(times.length * share)]);
  console.log(
    `${name}: ${times.length} in ${((performance.now() - startMs) / 1000).toFixed(1)} s, p50 ${p50.toFixed(2)} ms, p99 ${p99.toFixed(1)} ms`,
  );
  return p50;
}

const world = new World();
let gateway;
try {
  await world.start(modelHost());
  await world.host.stop();
  const file = join(world.folder, 'gateway.yaml');
  await writeFile(
    file,
    `webhooks: { a: { provider: github, secret: { env: S }, routes: [{ vm: { name: hook, pool: ${VMS} } }] } }`,
  );
  gateway = torporIn(world.folder, ['gateway', '--config', file, '--listen', '0', '--json'], {
    env: { NATS_URL: world.url, S: 's' },
  });
  const { url } = JSON.parse(String(await once(gateway.stdout, 'data')));
  const agent = new Agent({ keepAlive: true, maxSockets: 256 });

  const hookedMs = await load('Through the gateway', async (number) => {
    const body = bodyOf(number);
    const signature = `sha256=${createHmac('sha256', 's').update(body).digest('hex')}`;
    const headers = {
      'Content-Type': 'application/json',
      'X-GitHub-Delivery': number,
      'X-Hub-Signature-256': signature,
    };
    const [response] = await once(
      request(`${url}/hooks/a`, { method: 'POST', agent, headers }).end(body),
      'response',
    );
    assert.equal(response.resume().statusCode, 202);
  });
  agent.destroy();
  const bareMs = await load('Bare JetStream', (number) =>
    world.bus.js.publish(`vm.inbox.bare-${number % VMS}`, bodyOf(number)),
  );

  const stored = new Set();
  for await (const { subject, data } of new Stream(world.bus, 'TORPOR_INBOX').each('vm.inbox.*'))
    if (subject.startsWith('vm.inbox.hook-')) stored.add(JSON.parse(Buffer.from(data).toString()).number);
  console.log(
    `The gateway takes ${(hookedMs / bareMs).toFixed(2)} times as long at p50. Lost: ${RATE * SECONDS - stored.size}`,
  );
  assert.equal(stored.size, RATE * SECONDS);
} finally {
  gateway?.kill();
  await gateway;
  await world.stop();
}
