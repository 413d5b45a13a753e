import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdir, readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { test } from 'node:test';
import { execa } from 'execa';
import { processesIn } from '../../support/folders.js';
import { isolate } from '../../support/isolated.js';
import { until } from '../../support/until.js';
import { BUS_PORT, HOST, OPEN_PORT, PRIVATE, PUBLIC, useInternet } from './internet.js';

await isolate(import.meta.url);
const { internet, world } = useInternet();

const BUS = `${HOST}/${BUS_PORT}`;
/** The gateway, and what slirp4netns would turn into the host's loopback. */
const NEAR = ['192.0.0.1', '192.0.0.130', '192.0.0.131', '192.0.0.228'];
const EVERYTHING = [...PUBLIC, ...PRIVATE, HOST, BUS, ...NEAR];

/** Those of the targets that take a connection from the guest. */
async function reached(vm, targets = EVERYTHING) {
  const script = `for to; do [[ $to = */* ]] && port= || port=/${OPEN_PORT}; if : <> /dev/tcp/$to$port; then echo $to; fi; done`;
  const { stdout, timedOut } = await world.client.exec(vm, ['bash', '-c', script, 'bash', ...targets], {
    timeout: '60s',
  });
  assert.ok(!timedOut, 'a refusal is quick');
  return stdout.split('\n').filter(Boolean);
}

test('the host itself reaches all that the guests must not', async () => {
  for (const target of [...PUBLIC, ...PRIVATE, HOST, BUS, '127.0.0.1']) {
    const [address, port = OPEN_PORT] = target.split('/');
    const socket = connect(Number(port), address);
    await once(socket, 'connect');
    assert.equal(socket.remoteAddress, address);
    socket.destroy();
  }
});

test('"public" is the default: it reaches public addresses and names, and nothing else, also asleep and forked', async () => {
  assert.equal((await world.fork('open')).network, 'public');
  const targets = [...EVERYTHING, 'model.test', 'rebound.test'];
  assert.deepEqual(await reached('open', targets), [...PUBLIC, 'model.test']);

  await world.sleep('open');
  await world.client.snapshot('open', { name: 'online' });
  await world.client.create('child', { snapshot: 'online' });
  for (const vm of ['open', 'child']) assert.deepEqual(await reached(vm, targets), [...PUBLIC, 'model.test']);

  const send = `for to; do echo $to > /dev/udp/$to/${OPEN_PORT}; done`;
  await world.client.exec('open', ['bash', '-c', send, 'bash', ...PRIVATE, PUBLIC[0]]);
  await until('the last datagram has arrived', () => internet.datagrams.length > 0);
  assert.deepEqual(internet.datagrams, [PUBLIC[0]]);
});

test('a guest cannot reach another, or get further by changing its own address', async () => {
  await Promise.all([world.fork('server'), world.fork('client', { network: ['public', '0.0.0.0/0'] })]);
  const serve = `import socket, time; s = socket.create_server(("", 7001)); open("/tmp/up", "w"); time.sleep(600)`;
  await world.sh('server', `python3 -c '${serve}' & until [ -e /tmp/up ]; do sleep 0.1; done`);
  const ways = ['192.0.0.2', ...NEAR, HOST].map((address) => `${address}/7001`);
  assert.deepEqual(await reached('server', ways), ['192.0.0.2/7001']);
  assert.deepEqual(await reached('client', ways), []);

  const readdress = `import fcntl, socket, struct
s = socket.socket()
fcntl.ioctl(s, 0x8916, struct.pack("16sH2x4s16x", b"eth0:1", socket.AF_INET, socket.inet_aton("192.0.0.3")))
for source in ["192.0.0.3", "192.0.0.2"]:
    s = socket.socket(type=socket.SOCK_DGRAM)
    s.bind((source, 0))
    s.sendto(source.encode(), ("${PUBLIC[0]}", ${OPEN_PORT}))`;
  internet.datagrams.length = 0;
  await world.sh('client', `python3 -c '${readdress}'`);
  await until('the last datagram has arrived', () => internet.datagrams.length > 0);
  assert.deepEqual(internet.datagrams, ['192.0.0.2']);
});

test('an allow-list opens what it names, "none" nothing, and an update applies at once with no restore', async () => {
  await world.fork('listed', { network: 'none' });
  const targets = [...EVERYTHING, 'model.test'];
  assert.deepEqual(await reached('listed', targets), []);
  const cases = [
    [['10.7.0.0/16'], ['10.7.0.5']],
    [
      ['198.51.100.0/25', 'dns'],
      [PUBLIC[0], 'model.test'],
    ],
    [
      ['public', '10.0.0.0/8', '192.168.7.5'],
      [...PUBLIC, '10.7.0.5', '10.8.0.5', '192.168.7.5', 'model.test'],
    ],
    // A wide range opens nothing that is closed, and not even its own address opens the bus.
    [['0.0.0.0/0'], PUBLIC],
    [[HOST], [HOST]],
    [[], []],
    ['public', [...PUBLIC, 'model.test']],
    ['none', []],
  ];
  for (const [network, expected] of cases) {
    const vm = await world.client.update('listed', { network });
    assert.deepEqual([vm.network, vm.generation.counter], [network, 1]);
    assert.deepEqual(await reached('listed', targets), expected, JSON.stringify(network));
  }

  await world.sleep('listed');
  assert.equal((await world.client.update('listed', { network: ['10.8.0.5'] })).state, 'hibernated');
  assert.deepEqual(await reached('listed'), ['10.8.0.5']);
});

test('link-local addresses are refused by a rule that comes before any that accepts them', async () => {
  await world.fork('ruled', { network: ['public', '128.0.0.0/1'] });
  const [{ pid }] = await world.machines();
  const { stdout } = await execa('nsenter', [
    `--net=/proc/${pid}/ns/net`,
    '/usr/sbin/nft',
    'list',
    'table',
    'ip',
    'torpor',
  ]);
  const rules = /chain outbound \{\n(.*?)\n\t\}/s
    .exec(stdout)[1]
    .split('\n')
    .map((rule) => rule.trim());
  const index = rules.indexOf('ip daddr 169.254.0.0/16 goto refuse');
  assert.ok(index > 0, stdout);
  assert.deepEqual(
    rules.slice(0, index).filter((rule) => rule.endsWith('accept')),
    ['udp', 'tcp'].map((protocol) => `ip daddr 192.0.0.131 ${protocol} dport 53 accept`),
  );
  assert.match(
    stdout,
    /hook forward priority filter; policy drop;\s+.* jump count_flows\s+iifname "guest" goto outbound/,
  );
});

test('an address that the host gains is closed to running guests, and a network that dies is started again', async (t) => {
  await world.fork('watched');
  assert.deepEqual(await reached('watched', PUBLIC), PUBLIC);
  await execa('ip', ['address', 'add', PUBLIC[1], 'dev', 'lo']);
  t.after(() => execa('ip', ['address', 'delete', `${PUBLIC[1]}/32`, 'dev', 'lo']));
  await until('it is closed', async () => (await reached('watched', PUBLIC)).join() === PUBLIC[0]);

  const uplink = async () => (await processesIn(world.folder)).find(({ isUplink }) => isUplink)?.pid;
  const before = await uplink();
  assert.match(await readFile(`/proc/${before}/status`, 'utf8'), /^CapEff:\s+0+400$.*^Seccomp:\s+2$/ms);
  if (process.getuid() === 0) assert.deepEqual(await readdir(`/proc/${before}/root/etc`), ['resolv.conf']);
  process.kill(before, 'SIGKILL');
  await until('another runs', async () => ![undefined, before].includes(await uplink()));
  await until('it carries traffic', async () => (await reached('watched', PUBLIC)).join() === PUBLIC[0]);
});

test("a connection outlives the worker's restart and a snapshot, and a restore ends it at once", async () => {
  await world.fork('talker');
  // It echoes each line that it is given through one connection, and notes when that breaks.
  const talk = `mkfifo /tmp/say; exec 3<> /dev/tcp/${PUBLIC[0]}/${OPEN_PORT} 4<> /tmp/say
    (cat <&4 >&3 &); (cat <&3 > /tmp/heard; touch /tmp/broke) & `;
  await world.client.exec('talker', ['bash', '-c', talk]);
  const say = (word) =>
    world.sh(
      'talker',
      `echo ${word} > /tmp/say; until grep -q ${word} /tmp/heard; do test ! -e /tmp/broke; sleep 0.1; done`,
    );
  await say('one');
  await world.host.stop('SIGKILL');
  await world.host.start();
  await say('two');
  await world.client.snapshot('talker');
  await say('three');
  await world.client.update('talker', { network: [PUBLIC[0]] });
  await say('four');
  assert.equal((await processesIn(world.folder)).length, 2);

  await world.sleep('talker');
  await until('no process is left', async () => (await processesIn(world.folder)).length === 0);
  await world.sh('talker', 'until [ -e /tmp/broke ]; do sleep 0.1; done');
});
