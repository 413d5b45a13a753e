import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { execa } from 'execa';
import { Bus } from '#dist/src/bus/bus.js';
import { until } from './until.js';

function newestServer() {
  const program = process.env.NEWEST_NATS_SERVER_BIN;
  if (program) return program;
  throw new Error('NEWEST_NATS_SERVER_BIN is not set. Run this test with "npm run test:long -- FILE".');
}

const FORMING_MS = 20_000;
const UNHEARD_MS = 10_000;

const PLAIN = `
  server_name: $NATS_NAME, listen: $NATS_LISTEN, http: $NATS_MONITOR
  jetstream { store_dir: $NATS_STORE }
  cluster { name: test, listen: $NATS_CLUSTER_LISTEN, routes: $NATS_ROUTES, no_advertise: true }
`;

/**
 * Three servers on loopback. They do not announce each other, so a client that is given proxies stays on those.
 * `config` is a file that takes the variables of deploy/nats/nats.env, and `credentials` may read its streams.
 * With `started: false` the caller calls `start`.
 */
export async function startCluster(
  folder,
  { program = newestServer(), config = undefined, credentials = {}, started = true } = {},
) {
  await execa(program, ['--version']);
  await mkdir(folder, { recursive: true });
  if (!config) await writeFile(join(folder, 'plain.conf'), PLAIN);
  const ports = await freePorts(9);
  const routes = ports.slice(3, 6).map((port) => `nats://127.0.0.1:${port}`);
  const nodes = [0, 1, 2].map((index) => {
    const name = `nats-${index + 1}`;
    const env = {
      NATS_NAME: name,
      NATS_LISTEN: `127.0.0.1:${ports[index]}`,
      NATS_CLUSTER_LISTEN: `127.0.0.1:${ports[3 + index]}`,
      NATS_MONITOR: `127.0.0.1:${ports[6 + index]}`,
      NATS_STORE: JSON.stringify(join(folder, name)),
      NATS_ROUTES: JSON.stringify(routes),
    };
    return new Node(name, ports[index], { program, config: config ?? 'plain.conf', cwd: folder, env });
  });
  const url = nodes.map(({ port }) => `nats://127.0.0.1:${port}`).join(',');
  const stop = async () => void (await Promise.all(nodes.map((node) => node.kill())));

  /** The running node that leads a stream, or one of its consumers. It waits out an election. */
  const leaderOf = async (stream, consumer = undefined) => {
    const bus = await Bus.connect({ url, name: 'cluster', credentials, environment: {}, timeoutMs: 1000 });
    try {
      return await until(`${stream} has a leader`, async () => {
        const asked = consumer ? bus.jsm.consumers.info(stream, consumer) : bus.jsm.streams.info(stream);
        const leader = (await asked.catch(() => undefined))?.cluster?.leader;
        return nodes.find((node) => node.name === leader && node.isRunning);
      });
    } finally {
      await bus.close();
    }
  };

  /** The cluster as JetStream's leader sees it. */
  const leadersView = async () => {
    const views = await Promise.all(nodes.map(async (node) => (await node.monitor('jsz'))?.meta_cluster));
    return views.find((view, index) => view?.leader === nodes[index].name);
  };

  /** The nodes that JetStream's leader has not heard from since they last started. Undefined if there is no leader. */
  const findUnheard = async () => {
    const askedAtMs = performance.now();
    const led = await leadersView();
    if (!led) return undefined;
    return nodes.filter(({ name, startedAtMs }) => {
      if (name === led.leader) return false;
      // A peer stays `current` for some seconds after it was killed. `active` is the nanoseconds since it was heard.
      const peer = led.replicas?.find((each) => each.name === name);
      return !(peer?.current && askedAtMs - peer.active / 1e6 > startedAtMs);
    });
  };

  /**
   * Waits until every node is healthy and takes part in Raft. nats-server 2.10 sometimes starts its Raft sender before
   * it has set the account that the sender needs. That process then sends nothing, so it is started again.
   */
  const ready = async () => {
    let unheardSinceMs = new Map();
    await until('the cluster is ready', async () => {
      const unheard = await findUnheard();
      const nowMs = performance.now();
      unheardSinceMs = new Map(unheard?.map((node) => [node, unheardSinceMs.get(node) ?? nowMs]));
      const mute = unheard?.find((node) => nowMs - unheardSinceMs.get(node) > UNHEARD_MS);
      if (mute) {
        console.error(`${mute.name} has sent nothing to its cluster since it started, and is started again.`);
        unheardSinceMs.clear();
        await mute.kill();
        await mute.start();
      }
      if (unheard?.length !== 0) return false;
      return (await Promise.all(nodes.map((node) => node.monitor('healthz')))).every(Boolean);
    });
  };

  /** A new cluster of nats-server 2.10.27 can stay without a leader, or leave a node out for good. It then starts anew. */
  const start = async (tries = 3) => {
    await Promise.all(nodes.map((node) => node.start()));
    const startedAtMs = performance.now();
    const outcome = await until('the cluster has formed', async () => {
      if ((await leadersView())?.replicas?.length === 2) return 'whole';
      return tries > 1 && performance.now() - startedAtMs > FORMING_MS && 'stuck';
    });
    if (outcome === 'whole') return ready();
    await stop();
    for (const { name } of nodes) await rm(join(folder, name), { recursive: true });
    await start(tries - 1);
  };

  try {
    if (started) await start();
  } catch (error) {
    await stop();
    throw error;
  }
  return { url, nodes, leaderOf, start, ready, stop };
}

class Node {
  /** The end of it. */
  log = '';
  startedAtMs = 0;
  #launch;
  #child;
  #exited;

  constructor(name, port, launch) {
    this.name = name;
    this.port = port;
    this.#launch = launch;
  }

  get isRunning() {
    return this.#child?.exitCode === null && this.#child.signalCode === null;
  }

  /** On the same ports and data each time. Returns once it takes connections, as JetStream may need other nodes. */
  async start() {
    if (this.isRunning) return;
    const { program, config, cwd, env } = this.#launch;
    this.log = '';
    this.#child = spawn('setpriv', ['--pdeathsig', 'KILL', program, '--config', config], {
      cwd,
      env: { ...process.env, ...env },
      stdio: ['ignore', 'ignore', 'pipe'],
    });
    this.#exited = once(this.#child, 'close');
    this.#child.stderr.on('data', (data) => (this.log = (this.log + data).slice(-100_000)));
    await until(`${this.name} listens`, () => {
      this.#assertRunning();
      return this.log.includes('Server is ready');
    });
    this.startedAtMs = performance.now();
  }

  /** With SIGSTOP, so that its connections stay open. */
  async pause() {
    this.#child.kill('SIGSTOP');
    const threads = `/proc/${this.#child.pid}/task`;
    await until(`every thread of ${this.name} has stopped`, async () => {
      const ids = await readdir(threads);
      const states = await Promise.all(ids.map((id) => readFile(join(threads, id, 'stat'), 'utf8')));
      return states.every((state) => state.includes(') T '));
    });
  }

  resume() {
    this.#child.kill('SIGCONT');
  }

  async kill() {
    this.#child?.kill('SIGKILL');
    await this.#exited;
  }

  /** A page of its monitoring port, or undefined if that reports a fault. */
  async monitor(page) {
    this.#assertRunning();
    const address = `http://${this.#launch.env.NATS_MONITOR}/${page}`;
    const response = await fetch(address, { signal: AbortSignal.timeout(5000) }).catch(() => undefined);
    const body = await response?.json();
    return response?.ok ? body : undefined;
  }

  #assertRunning() {
    if (!this.isRunning) throw new Error(`${this.name} is not running:\n${this.log}`);
  }
}

/** Below the range of outgoing connections, one of which could otherwise take the port of a killed node. */
export async function freePorts(count) {
  const servers = [];
  await until('free ports are found', async () => {
    for (let tries = 0; tries < 100 && servers.length < count; tries++) {
      const server = createServer().listen(10_000 + Math.floor(Math.random() * 20_000), '127.0.0.1');
      await once(server, 'listening').then(
        () => servers.push(server),
        () => undefined,
      );
    }
    return servers.length === count;
  });
  const ports = servers.map((server) => server.address().port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}
