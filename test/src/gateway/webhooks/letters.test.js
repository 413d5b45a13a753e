// Outbound deliveries whose target keeps failing.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { HTTP } from 'cloudevents';
import { Webhook } from 'standardwebhooks';
import { GATEWAY_LIMITS } from '#dist/schemas/records/gateway.js';
import { LIMITS } from '#dist/schemas/limits.js';
import { shouldStopRetrying } from '#dist/src/gateway/outbound/letters.js';
import { callerOf } from '../rest/http.js';
import { eventOf, Rig } from '../../audit/rig.js';
import { torporIn } from '../../../support/cli.js';
import { gatewayFor } from '../../../support/gateway.js';
import { range, until } from '../../../support/until.js';
import { SECRET } from './senders.js';

/** A bus, and a gateway whose target answers with `target.status`. */
async function start(t) {
  const rig = new Rig();
  await rig.start();
  const target = { status: 500, refused: new Map(), taken: new Map() };
  const receive = async (request, response) => {
    const [headers, body] = [request.headers, await text(request)];
    new Webhook(SECRET).verify(body, headers);
    const event = JSON.parse(String(HTTP.toEvent({ headers, body })));
    (target.status === 500 ? target.refused : target.taken).set(request.headers['webhook-id'], event);
    response.writeHead(target.status).end();
  };
  const server = createServer((request, response) => void receive(request, response));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const crm = {
    ...{ url: `http://127.0.0.1:${server.address().port}`, secret: { env: 'SECRET' }, retryFor: '1ms' },
    ...{ events: '*', replies: true, outbox: true },
  };
  const gateway = await gatewayFor(t, rig, { outbound: { crm } }, { SECRET });
  t.after(() => rig.stop().then(() => server.close().closeAllConnections()));
  const letters = (count, vm = undefined) =>
    until(`there are ${count} letters`, async () => {
      const all = await rig.client.outboundLetters.list(vm);
      return all.length === count && all;
    });
  return { rig, target, gateway, letters };
}

test('a delivery that is given up on is kept, and is read, resent and deleted by the SDK, REST and the CLI', async (t) => {
  const { rig, target, gateway, letters } = await start(t);
  const [sdk, admin] = [rig.client.outboundLetters, callerOf(gateway)];
  const cli = (...words) => torporIn(rig.folder, ['gateway', 'letter', ...words, '--url', rig.url, '--json']);
  await rig.publish(eventOf('a', 1), eventOf('d', 1), eventOf('e', 1));
  await rig.bus.js.publish('vm.reply.b.m1', Buffer.alloc(LIMITS.replyBytes, 0xff));
  await rig.bus.js.publish('vm.outbox.c', 'line\nbreak');
  const kept = await letters(5);
  const [a, b, c, d, e] = kept.toSorted((one, other) => one.vm.localeCompare(other.vm));
  assert.deepEqual([a.target, a.type, a.attempts, a.reason], ['crm', 'torpor.vm.signalled', 2, 'status 500']);
  assert.deepEqual((await admin.json('GET /v1/outbound/letters?vm=b')).letters, [b]);
  assert.deepEqual(JSON.parse((await cli('ls')).stdout), kept);

  assert.deepEqual((await sdk.read('a', a.letter)).event, target.refused.get(a.id));
  assert.deepEqual(
    (await admin.json(`GET /v1/outbound/letters/b/${b.letter}`)).event,
    target.refused.get(b.id),
  );
  assert.equal(JSON.parse((await cli('show', 'c', c.letter)).stdout).event.data.text, 'line\nbreak');

  assert.match(
    (await admin.refused(502, `POST /v1/outbound/letters/a/${a.letter}/resend`)).message,
    /status 500/,
  );
  target.status = 204;
  await sdk.resend('a', a.letter);
  await admin.json(`POST /v1/outbound/letters/b/${b.letter}/resend`);
  assert.equal((await cli('resend', 'c', c.letter)).exitCode, 0);
  assert.deepEqual(
    [...target.taken],
    [a, b, c].map(({ id }) => [id, target.refused.get(id)]),
  );

  await admin.json(`DELETE /v1/outbound/letters/d/${d.letter}`);
  await assert.rejects(sdk.delete('d', d.letter), { code: 'not_found' });
  await gateway.close();
  await assert.rejects(sdk.resend('e', e.letter), {
    message: /^No running gateway has the outbound target crm/,
  });
  assert.deepEqual(await sdk.list(), [e]);
  await cli('rm', 'e', e.letter);
  assert.deepEqual(await sdk.list(), []);
});

test("past a VM's budget its deliveries go on being retried, and other VMs still have room", async (t) => {
  const { rig, target, gateway, letters } = await start(t);
  const fitting = GATEWAY_LIMITS.letterBytesPerVm / (LIMITS.replyBytes + GATEWAY_LIMITS.letterOverheadBytes);
  for (const number of range(fitting + 1))
    await rig.bus.js.publish(`vm.reply.loud.m${number}`, Buffer.alloc(LIMITS.replyBytes, 'x'));
  await until('one finds no room', () => gateway.log.some((line) => line.includes('have reached 16 MiB')));
  const kept = await letters(fitting, 'loud');
  await rig.publish(eventOf('quiet', 1));
  await letters(1, 'quiet');
  target.status = 204;
  await until('the last is delivered', () => target.taken.size === 1);
  assert.equal(new Set([...kept.map(({ id }) => id), ...target.taken.keys()]).size, fitting + 1);
});

test('a delivery that finds the stream full becomes a letter once there is room', async (t) => {
  const { rig, gateway, letters } = await start(t);
  const resize = (bytes) => rig.bus.jsm.streams.update('TORPOR_GATEWAY', { max_bytes: bytes });
  await resize(1000);
  await rig.publish(eventOf('a', 1));
  await until('it finds no room', () => gateway.log.some((line) => line.includes('has no room')));
  await resize(100_000);
  await letters(1);
});

test('a reply becomes a letter before the bus lets it expire, however long retryFor is', () => {
  const delivery = { attempt: 9, time: new Date(Date.now() - 6.5 * 86_400_000) };
  assert.deepEqual(
    ['events', 'replies', 'outbox'].map((source) =>
      shouldStopRetrying({ retryFor: '30d' }, source, delivery),
    ),
    [false, true, false],
  );
});
