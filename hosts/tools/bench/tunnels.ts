// The benchmarks of files, commands, terminals and ports. Each alternates with its baseline.
import { randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { Agent, get, type IncomingMessage } from 'node:http';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import { MIB } from '../../../schemas/limits.js';
import type { VmHandle } from '../../../src/client/index.js';
import { DEFAULT_MAX_MEMORY_MIB } from '../../worker/templates/boot.js';
import type { Harness } from './harness.js';
import { CONNECTIONS, TRANSFER_MIB } from './measures.js';
import { RawChannel } from './raw-channel.js';

const CALLS_PER_RUN = 5;
const KEYS_PER_TRANSFER = 20;
const BETWEEN_KEYS_MS = 50;
const TRANSFER_BYTES = TRANSFER_MIB * MIB;
/** For each line of input, prints how many microseconds one fork, exec and wait of `true` takes. */
const TIME_TRUE =
  'while read; do s=$EPOCHREALTIME; /usr/bin/true; e=$EPOCHREALTIME; echo $((${e/./} - ${s/./})); done';
const WEB_SERVER = `require('http').createServer({ keepAliveTimeout: 0 }, (_, response) => response.end('ok'))
  .listen(8000, '127.0.0.1', () => console.log('listening'))`;

export async function measureCalls(bench: Harness): Promise<void> {
  const { samples, options } = bench;
  const { client, signal } = options;
  const ping = await bench.barePing();
  const vm = await newVm(bench, 'calls');
  await vm.files.write('/data/small', 'x'.repeat(1024));
  const lines = new EventEmitter();
  const stdin = new PassThrough();
  const timer = vm.commands.start(TIME_TRUE, {
    stdin,
    signal,
    onStdout: (line) => lines.emit('line', line),
  });
  await bench.repeat(CALLS_PER_RUN, async () => {
    await bench.sample('execCatMs', () => client.exec(vm.name, ['cat', '/data/small'], { signal }));
    await bench.sample('readMs', () => vm.files.read('/data/small', { signal }));
    await bench.sample('barePingMs', ping);
    await bench.time(async () => {
      stdin.write('\n');
      samples.add('guestTrueMs', Number(await once(lines, 'line', { signal })) / 1000);
    });
    await bench.sample('trueMs', () => vm.commands.run(['/usr/bin/true'], { signal }));
  });
  stdin.end();
  await timer.wait();
  await bench.delete(vm.name);
}

export async function measureTransfers(bench: Harness): Promise<void> {
  const { signal } = bench.options;
  const vm = await newVm(bench, 'transfers');
  const { template } = (await bench.sleep(vm.name)).restorable;
  await bench.inFolder(async (folder) => {
    const source = join(folder, 'source');
    const copy = join(folder, 'copy');
    await writeFile(source, Array<Buffer>(TRANSFER_MIB).fill(randomBytes(MIB)));
    const upload = (): Promise<unknown> => vm.files.upload(source, '/data/large', { signal });
    await RawChannel.during(bench, template, (raw) =>
      bench.repeat(1 / 6, async () => {
        await bench.sample('rawInMs', () => raw.upload(source, '/dev/null', TRANSFER_BYTES));
        await bench.sample('rawOutMs', () => raw.download('/dev/zero', '/dev/null', TRANSFER_BYTES));
        await bench.sample('rawUploadMs', () => raw.upload(source, '/tmp/large', TRANSFER_BYTES));
        // Otherwise one guest's writes to its disk would run during the other's turn.
        await raw.run('sync');
        await bench.sample('rawDownloadMs', () => raw.download('/tmp/large', copy, TRANSFER_BYTES));
        await raw.run('rm /tmp/large; sync');

        await bench.sh(vm.name, 'sync');
        const stopWatching = watchMemory();
        await bench.sample('uploadMs', upload);
        await bench.sh(vm.name, 'sync');
        await bench.sample('downloadMs', () => vm.files.download('/data/large', copy, { signal }));
        bench.samples.add('transferMib', stopWatching());
        await bench.sh(vm.name, 'rm /data/large; sync');

        await measureEchoes(bench, vm, upload);
        await bench.sh(vm.name, 'rm /data/large; sync');
      }),
    );
  });
  await bench.delete(vm.name);
}

export async function measureConnections(bench: Harness): Promise<void> {
  const { signal } = bench.options;
  const vm = await newVm(bench, 'connections');
  const output = new EventEmitter();
  const listening = once(output, 'text', { signal });
  const server = vm.commands.start(['node', '-e', WEB_SERVER], {
    signal,
    onStdout: () => output.emit('text'),
  });
  await Promise.race([listening, server.wait()]);
  const forward = await vm.forward(8000);
  // An agent for each connection, so that each second request shows that its own connection was kept.
  const agents = Array.from({ length: CONNECTIONS }, () => new Agent({ keepAlive: true }));
  const isServed = async (agent: Agent, isAgain: boolean): Promise<boolean> => {
    const request = get({ host: forward.address, port: forward.port, agent, signal });
    const [response] = (await once(request, 'response')) as [IncomingMessage];
    return (await text(response)) === 'ok' && request.reusedSocket === isAgain;
  };
  const round = (isAgain: boolean): Promise<boolean[]> =>
    Promise.all(agents.map((agent) => isServed(agent, isAgain).catch(() => false)));
  try {
    const first = await round(false);
    const second = await round(true);
    bench.samples.add('servedCount', first.filter((isOk, index) => isOk && second[index]).length);
  } finally {
    for (const agent of agents) agent.destroy();
    await forward.close();
  }
  await server.disconnect();
  await bench.delete(vm.name);
}

async function newVm(bench: Harness, name: string): Promise<VmHandle> {
  const { client, signal } = bench.options;
  // The VM may use all of its machine's memory, as the bare guest does.
  const memoryMib = DEFAULT_MAX_MEMORY_MIB;
  await client.create(name, { checkpoint: 'never', keepalive: 'never', memoryMib, signal });
  return client.vm(name);
}

async function measureEchoes(bench: Harness, vm: VmHandle, upload: () => Promise<unknown>): Promise<void> {
  const { signal } = bench.options;
  const screen = new EventEmitter();
  const onData = (): boolean => screen.emit('data');
  const terminal = vm.pty.create({ cols: 80, rows: 24, command: ['cat'], onData, signal });
  const type = (): Promise<unknown> => {
    terminal.sendInput('x');
    return once(screen, 'data', { signal });
  };
  await type();
  for (let key = 0; key < KEYS_PER_TRANSFER; key++) await bench.sample('idleEchoMs', type);
  const uploaded = upload().then(() => true);
  while (!(await Promise.race([uploaded, setTimeout(BETWEEN_KEYS_MS, false)]))) {
    const startMs = performance.now();
    await type();
    bench.samples.add('busyEchoMs', performance.now() - startMs);
  }
  await terminal.kill();
  // A killed command rejects.
  await terminal.wait().catch(() => undefined);
}

/** Returns the function that stops watching, and gives the most MiB that buffers and the heap took in this process. */
function watchMemory(): () => number {
  let peakBytes = 0;
  const look = (): void => {
    const { heapUsed, external } = process.memoryUsage();
    peakBytes = Math.max(peakBytes, heapUsed + external);
  };
  const timer = setInterval(look, 100).unref();
  return () => {
    clearInterval(timer);
    look();
    return peakBytes / MIB;
  };
}
