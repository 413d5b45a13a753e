// The benchmarks of links. One server answers the link's requests, the messages, and a client inside its own guest.
import { EventEmitter, once } from 'node:events';
import { Agent, get, type IncomingMessage } from 'node:http';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { TorporError } from '../../../schemas/errors.js';
import type { NewLink } from '../../../schemas/values/views.js';
import { WARM_UP_MESSAGES } from './agents.js';
import type { Harness } from './harness.js';

const VM = 'app';
const PORT = 8000;
const REQUESTS_PER_RUN = 10;
const SERVER = `require('http').createServer((request, response) => request.resume().on('end', () => response.end('ok'))).listen(${PORT})`;
/** For each line of input, prints how many milliseconds one request takes on an open connection. */
const TIME_REQUESTS = `
import socket, sys, time
server = socket.create_connection(("127.0.0.1", ${PORT}))
for _ in sys.stdin:
    start = time.perf_counter()
    server.send(b"GET / HTTP/1.1\\r\\nHost: app\\r\\n\\r\\n")
    assert server.recv(4096).endswith(b"ok")
    print((time.perf_counter() - start) * 1000, flush=True)`;

export async function measureLinks(bench: Harness): Promise<void> {
  const { client, signal } = bench.options;
  const gateway = await bench.options.startGateway();
  const agent = new Agent({ keepAlive: true });
  try {
    const http = { port: PORT, path: '/' };
    await bench.newAgent(VM, { command: ['node', '-e', SERVER], http, keepalive: 'never' });
    const link = await client.vm(VM).url(PORT, { signal });
    const request = (): Promise<void> => visit(link, agent, signal);
    for (let count = 0; count < WARM_UP_MESSAGES; count++) await Promise.all([request(), bench.send(VM)]);
    await measureAwakeRequests(bench, request);
    await bench.repeat(1, async () => {
      await Promise.all([bench.sleep(VM), bench.rest()]);
      await bench.sample('appWakeMs', () => bench.send(VM));
      // A visitor who comes after a while must open a tunnel, and a new link makes that so without the wait.
      const unused = await client.vm(VM).url(PORT, { expiry: '1m', signal });
      await Promise.all([bench.sleep(VM), bench.rest()]);
      await bench.sample('linkWakeMs', () => visit(unused, agent, signal));
      await client.vm(VM).revokeUrl(unused.id, { signal });
    });
  } finally {
    agent.destroy();
    await gateway.close();
  }
  await bench.delete(VM);
}

async function measureAwakeRequests(bench: Harness, request: () => Promise<void>): Promise<void> {
  const { client, signal } = bench.options;
  const [ping, trip] = [await bench.barePing(), await bench.bareTrip()];
  const lines = new EventEmitter();
  const stdin = new PassThrough();
  const onStdout = (line: string): boolean => lines.emit('line', line);
  const timer = client.vm(VM).commands.start(['python3', '-c', TIME_REQUESTS], { stdin, signal, onStdout });
  await bench.repeat(REQUESTS_PER_RUN, async () => {
    await bench.sample('linkRequestMs', request);
    await bench.sample('linkPingMs', ping);
    await bench.time(async () => {
      stdin.write('\n');
      bench.samples.add('guestRequestMs', Number(await once(lines, 'line', { signal })));
    });
    await bench.sample('linkTripMs', trip);
  });
  stdin.end();
  await timer.wait();
}

/** Not every system resolves the names under `localhost`, so the link's name goes only in the header. */
async function visit({ url }: NewLink, agent: Agent, signal: AbortSignal): Promise<void> {
  const { host, port, search } = new URL(url);
  const request = get({ host: '127.0.0.1', port, path: `/${search}`, headers: { host }, agent, signal });
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  const body = await text(response);
  if (body !== 'ok') throw new TorporError('internal', `The benchmark's link answered ${body}`);
}
