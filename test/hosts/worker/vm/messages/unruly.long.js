// A guest that floods, stalls or sends garbage harms no other VM.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { LIMITS } from '#dist/schemas/limits.js';
import { range, until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld();

/**
 * A command that starts a Python `script` beside PID 1. Commands cannot see that process, but the guest's kernel runs
 * the handler of a core dump outside their PID namespace.
 */
const besideInit = (script) => [
  'sh',
  '-c',
  `printf %s "$0" > /tmp/unruly.py
  echo '|/usr/bin/python3 /tmp/unruly.py' > /proc/sys/kernel/core_pattern
  sh -c 'kill -SEGV $$'
  until [ -e /tmp/ready ]; do sleep 0.1; done`,
  `
import ctypes, os, socket, struct, time
os.close(0)
syscall = ctypes.CDLL(None).syscall
${script}`,
];

/** Runs `script` with `channel`, PID 1's own end of the channel, and leaves it running. */
const onChannel = (vm, script) =>
  world.client.exec(
    vm,
    besideInit(`
def copies():
    for fd in os.listdir("/run/system/proc/1/fd"):
        yield syscall(438, os.pidfd_open(1), int(fd), 0)  # pidfd_getfd
def is_channel(fd):
    try:
        return "vport" in os.readlink(f"/run/system/proc/self/fd/{fd}") or socket.socket(fileno=os.dup(fd)).getpeername()[0] == socket.VMADDR_CID_HOST
    except (OSError, IndexError):
        return False
channel = next(filter(is_channel, copies()))
open("/tmp/ready", "w").close()
time.sleep(2)
os.set_blocking(channel, True)
${script}`),
  );

async function assertUnharmed() {
  const { count } = await world.ask('bystander');
  await world.sleep('bystander');
  assert.equal((await world.ask('bystander')).count, count + 1);
  assert.deepEqual(await world.events('bystander', 'vm.failed'), []);
}

const GARBAGE = {
  'random bytes': 'os.urandom(65536)',
  'confirmations of nothing': String.raw`struct.pack("<IQBIqI", 2 | 17 << 8, 0, 0, 99999, 0, 0) + b"\xa5"`,
};
for (const [what, bytes] of Object.entries(GARBAGE)) {
  test(`a guest that sends ${what} on its channel is ended and recovered`, async () => {
    const vm = what.replaceAll(' ', '-');
    await Promise.all([world.fork(vm), world.fork('bystander')]);
    await world.ask(vm, 'count', { id: 'before' });
    await onChannel(vm, `for _ in range(1000): os.write(channel, ${bytes})`);
    await assertUnharmed();
    const { data } = await until('it is ended', async () => (await world.events(vm, 'vm.failed'))[0]);
    assert.match(data.error.message, /garbage/);
    assert.deepEqual((await world.ask(vm, 'count', { id: 'after' })).seen, ['before', 'after']);
  });
}

test('a guest that stops reading its channel holds up only itself, and can be deleted', async () => {
  await Promise.all([world.fork('stalled'), world.fork('bystander')]);
  const stall = besideInit(`
for request in (0x4206, 0x4207): syscall(101, request, 1, 0, 0)  # PTRACE_SEIZE and PTRACE_INTERRUPT
time.sleep(3600)`);
  await world.post('vm.exec', { vm: 'stalled', command: stall }, 'stall');
  await until('it runs no command', () =>
    world.client.exec('stalled', ['true'], { wait: '5s' }).then(
      () => false,
      ({ code }) => code === 'timeout',
    ),
  );
  for (const number of range(3)) await world.post('vm.inbox.stalled', 'x'.repeat(900_000), `m${number}`);
  await assertUnharmed();
  await world.client.delete('stalled');
  assert.equal((await world.outcome('result.stalled.stall')).error.code, 'deleted');
});

test('an agent that floods its log, its outbox and its calls is held to their limits', async () => {
  const flood = `
import sys, threading, torpor_agent as torpor
refusals = set()
def publish():
    for _ in range(3):
        try:
            torpor.publish(b"1" * ${LIMITS.outboxBytes})
        except (torpor.AgentError, OSError) as error:
            refusals.add(getattr(error, "code", "busy"))
@torpor.serve
def handle(message):
    threads = [threading.Thread(target=publish) for _ in range(8)]
    for thread in threads: thread.start()
    for _ in range(40): sys.stdout.write("x" * 100_000)
    for act in (lambda: [torpor.effect(str(n), lambda _: 'x' * 32_000) for n in range(600)], lambda: torpor.publish(b"1" * ${LIMITS.outboxBytes + 1}), lambda: [torpor.set_timer(str(n), after="1d") for n in range(100)]):
        try:
            act()
        except torpor.AgentError as error:
            refusals.add(error.code + (' journal' if 'journal' in str(error) else ''))
    for thread in threads: thread.join()
    return sorted(refusals)`;
  await Promise.all([
    world.client.create('flooder', { command: ['python3', '-c', flood] }),
    world.fork('bystander'),
  ]);
  const [refusals] = await Promise.all([world.ask('flooder', 'go', { wait: '10m' }), assertUnharmed()]);
  assert.deepEqual(refusals, ['queue_full', 'too_large', 'too_large journal']);
  await world.sleep('flooder');
  const log = await world.log('flooder');
  const dropped = [...log.matchAll(/(\d+) characters were dropped/g)].reduce(
    (sum, [, count]) => sum + Number(count),
    0,
  );
  assert.equal(log.replace(/[^x]/g, '').length + dropped, 4_000_000, 'all is kept or counted');
});
