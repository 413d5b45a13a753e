import assert from 'node:assert/strict';
import { readdir, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa, execaSync } from 'execa';
import { unshareProgram } from '#dist/hosts/programs/user-namespace.js';
import { killProcessesIn } from '../../../support/folders.js';
import { TestHost } from '../../../support/test-host.js';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';

/** The host's whole data folder is a small file system, mounted where only the host sees it. */
class HostOnSmallDisk extends TestHost {
  async start() {
    await super.start();
    // Unlike a disk, tmpfs needs room even to read a hole of a mapped file. Without holes it behaves like one.
    const [template] = await readdir(join(this.visibleDataDir, 'cache'));
    const memory = join(this.visibleDataDir, 'cache', template, 'memory');
    await execa('fallocate', ['--length', String((await stat(memory)).size), memory]);
  }

  /** Kills the VMs' processes first. They are found by their logs' paths, which change when the host's mount ends. */
  async stop() {
    process.kill(this.pid, 'SIGSTOP');
    await killProcessesIn(this.dataDir);
    return super.stop('SIGKILL');
  }

  get visibleDataDir() {
    return `/proc/${this.pid}/root${this.dataDir}`;
  }
}

function makeHost(options) {
  const unshare = [unshareProgram(), '--mount', ...(process.getuid() === 0 ? [] : ['--map-root-user'])];
  const { failed, stderr } = execaSync(unshare[0], [...unshare.slice(1), 'true'], { reject: false });
  assert.ok(!failed, `This test needs a mount namespace (${stderr}). Run "torpor doctor".`);
  return new HostOnSmallDisk(options, [
    ...unshare,
    'sh',
    '-ec',
    'mount -t tmpfs -o size=1900m tmpfs "$0"; exec "$@"',
    options.dataDir,
  ]);
}

const world = useWorld({ makeHost });

async function whileFull(work) {
  const filler = join(world.host.visibleDataDir, 'filler');
  const { stderr } = await execa('dd', ['if=/dev/zero', `of=${filler}`, 'bs=1M'], {
    reject: false,
    env: { LC_ALL: 'C' },
  });
  assert.match(stderr, /No space left/);
  try {
    await work();
  } finally {
    await rm(filler);
  }
}

const DISK_FULL = { code: 'disk_full', retryable: true, message: /Free some space/ };

test('on a full disk an evict, a snapshot and a create fail, the agent runs on, and all work once there is room', async () => {
  await world.fork('crowded');
  await world.ask('crowded');
  await whileFull(async () => {
    await assert.rejects(world.client.evict('crowded'), DISK_FULL);
    await assert.rejects(world.client.snapshot('crowded'), DISK_FULL);
    await assert.rejects(world.fork('latecomer'), DISK_FULL);
    assert.equal((await world.ask('crowded')).count, 2);
    const { state, error } = await world.client.get('crowded');
    assert.deepEqual([state, error.code], ['running', 'disk_full']);
  });
  assert.equal((await world.sleep('crowded')).error, null);
  assert.equal((await world.fork('latecomer')).state, 'running');
  assert.equal((await world.ask('crowded')).count, 3);
});

test('a message for a VM that cannot wake on a full disk waits, and its sender is told why', async () => {
  await world.fork('waiting');
  await world.sleep('waiting');
  await whileFull(async () => {
    await world.post('vm.inbox.waiting', 'count', 'm1');
    await until('the wake has failed', async () => (await world.client.get('waiting')).error);
    await assert.rejects(world.ask('waiting', 'count', { id: 'm2', wait: '100ms' }), {
      code: 'timeout',
      message: /disk is full/,
    });
  });
  assert.deepEqual((await world.outcome('vm.reply.waiting.m2')).seen, ['m1', 'm2']);
});

test("a guest's write that finds the host's disk full waits for room, and loses nothing", async () => {
  await world.fork('writer');
  let written = Promise.resolve('');
  await whileFull(async () => {
    written = world.sh(
      'writer',
      'yes | head -c 2000000 > /root/big; dd if=/root/big iflag=direct bs=64k | md5sum',
    );
    await until('the guest waits', () => world.host.log.includes('waits for room'));
  });
  assert.equal(await written, (await execa('sh', ['-c', 'yes | head -c 2000000 | md5sum'])).stdout);
});
