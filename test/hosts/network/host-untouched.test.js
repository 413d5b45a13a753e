import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { execa } from 'execa';
import { networkObstacle } from '#dist/hosts/network/probe.js';
import { isolate } from '../../support/isolated.js';

await isolate(import.meta.url);

test("a VM's network changes nothing of the host's, also where mounts are shared as under systemd", async () => {
  await execa('mount', ['--make-rshared', '/']);
  const look = async () => [
    await readFile('/proc/self/mountinfo', 'utf8'),
    (
      await execa('sh', [
        '-ec',
        'ip address; ip route show table all; /usr/sbin/nft list ruleset; cat /proc/sys/net/ipv4/ip_forward',
      ])
    ).stdout,
  ];
  const before = await look();
  assert.equal(await networkObstacle(), undefined);
  assert.deepEqual(await look(), before);
});
