// `torpor demo`: a guided tour, on a throw-away installation. It first installs any missing system packages.
import { Command } from '@commander-js/extra-typings';
import { TorporError } from '../../../../schemas/errors.js';
import type { CloudEvent, Reply } from '../../../client/index.js';
import { readExample, type ScratchStack, withScratchStack } from '../../hosting/scratch-stack.js';
import { eventCells } from '../../output/event-text.js';
import { formatMs, print, printJson, printTable } from '../../output/print.js';
import { requirePlatform, RUNS_VMS } from '../../platform.js';

const FORKS = ['fork-1', 'fork-2', 'fork-3'];

export const demo = new Command('demo')
  .description('install what is missing, then show an agent sleep, wake and fork on a throw-away bus')
  .option('--json', 'print the replies and events as JSON instead')
  .hook('preAction', requirePlatform(RUNS_VMS))
  .action(async ({ json }) => {
    const say = json ? (): void => undefined : print;
    const transcript = await withScratchStack(async (scratch) => {
      const recorded = await runDemo(scratch, say);
      say('\n6. The events, as any NATS client can read them');
      const rows = recorded.events.map((event) => ['  ', ...eventCells(event).slice(1)]);
      if (!json) printTable(undefined, rows, true);
      return recorded;
    });
    if (json) printJson(transcript);
    say('\nThe VMs, the bus and their data are removed. To keep your own, run "torpor up".');
  });

interface Transcript {
  replies: { vm: string; text: string; token: string; ms: number }[];
  events: CloudEvent[];
}

async function runDemo({ client, stack, signal }: ScratchStack, say: typeof print): Promise<Transcript> {
  const { processOf, untilAsleep } = await import('../../../../hosts/tools/local/inspect.js');
  const transcript: Transcript = { replies: [], events: [] };
  const timed = async <T>(work: Promise<T>): Promise<[T, number]> => {
    const startMs = performance.now();
    return [await work, performance.now() - startMs];
  };
  const sendAndCheck = async (vm: string, text: string, count: number): Promise<Reply> => {
    const [reply, ms] = await timed(client.send(vm, text, { signal }));
    say(`   ${vm}: "${reply.text()}"  (${formatMs(ms)})`);
    transcript.replies.push({ vm, text: reply.text(), token: reply.generation.token, ms });
    check(reply.text().includes(`is message ${count} `), `${vm} should have counted ${count}`);
    return reply;
  };

  const caveat = '. With no KVM here they are emulated, and many times slower than on hardware';
  say(`\nThese are real Linux VMs${stack.accelerator === 'kvm' ? '' : caveat}.`);
  say('\n1. Create an agent that counts in memory');
  const command = ['python3', '-c', await readExample('counter.py')];
  const [, createMs] = await timed(client.create('alice', { command, keepalive: '2s', signal }));
  say(`   alice is running  (${formatMs(createMs)})`);

  say('\n2. Talk to it');
  await sendAndCheck('alice', 'hello', 1);
  const { token } = (await sendAndCheck('alice', 'again', 2)).generation;
  say(`   Its VM is process ${(await processOf(token)) ?? 'unknown'} on this machine.`);

  say('\n3. Leave it alone for its keepalive of 2 s');
  await untilAsleep(client, 'alice', signal);
  check((await processOf(token)) === undefined, "alice's process should be gone");
  say('   alice is hibernated, and no VM process is left.');

  say('\n4. Wake it with a message');
  await sendAndCheck('alice', 'wake up', 3);

  say('\n5. Fork it three ways');
  const [snapshot, snapshotMs] = await timed(client.snapshot('alice', { name: 'alice-at-3', signal }));
  say(`   snapshot ${snapshot.name} is stored  (${formatMs(snapshotMs)})`);
  for (const vm of FORKS) {
    const [, forkMs] = await timed(client.create(vm, { snapshot: snapshot.name, keepalive: '5m', signal }));
    say(`   ${vm} is running  (${formatMs(forkMs)})`);
    await sendAndCheck(vm, `I am ${vm}, and this`, 4);
  }

  for await (const event of client.events()) if (event.sequence !== undefined) transcript.events.push(event);
  return transcript;
}

function check(isTrue: boolean, expectation: string): void {
  if (!isTrue) throw new TorporError('internal', `The demo went wrong: ${expectation}.`);
}
