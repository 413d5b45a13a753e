import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { after, afterEach, before } from 'node:test';
import { isDeepStrictEqual } from 'node:util';
import { connect } from 'torpor';
import { startNatsServer } from '#dist/hosts/tools/local/nats-server.js';
import { Bus } from '#dist/src/bus/bus.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { submit } from '#dist/src/bus/storage/submit.js';
import { checkEvents } from './check-events.js';
import { isSpareFolder, machinesIn, makeFolder, processesIn, removeFolder } from './folders.js';
import { DRIVER, seedTemplate } from './template.js';
import { TestHost } from './test-host.js';
import { PATIENCE, until } from './until.js';

export const AGENT = [
  'python3',
  '-c',
  readFileSync(new URL('../fixtures/agent.py', import.meta.url), 'utf8'),
];

/**
 * A real bus and a real host for the tests of one file. After each test its events are checked and its VMs deleted.
 * The snapshot "agent" has the command `agent` running, with nothing counted yet. Its forks take no checkpoint unless
 * they are given one, so what a lost machine loses does not depend on timing.
 */
export function useWorld({ agent = AGENT, makeHost = undefined, prepare = undefined, hosts = 1 } = {}) {
  const world = new World();
  before(async () => {
    // Node 20 would run a second hook beside this one.
    await prepare?.();
    await world.start(makeHost);
    if (agent) await world.prepareAgent(agent);
    while (world.hosts.length < hosts) await world.addHost(makeHost);
  });
  afterEach(() => world.checkAndClear());
  after(() => world.stop());
  return world;
}

export class World {
  hosts = [];

  async start(makeHost = (options) => new TestHost(options)) {
    this.folder = await makeFolder();
    this.store = join(this.folder, 'store');
    await this.startBus();
    this.client = await connect({ url: this.url });
    this.bus = await Bus.connect({ url: this.url, name: 'test' });
    this.host = await this.addHost(makeHost);
  }

  /** On the same address each time. */
  async startBus() {
    const earlier = this.url && new URL(this.url);
    const port = earlier && Number(earlier.port);
    this.server = await startNatsServer({
      folder: join(this.folder, 'bus'),
      port,
      password: earlier?.password,
    });
    this.url = this.server.url;
  }

  async addHost(makeHost = (options) => new TestHost(options)) {
    const dataDir = join(this.folder, `host-${this.hosts.length + 1}`);
    const host = makeHost({ url: this.url, dataDir, store: this.store, driver: DRIVER });
    if (!host.isModel) await seedTemplate(dataDir, this.store);
    this.hosts.push(host);
    await host.start();
    return host;
  }

  async prepareAgent(command = AGENT, name = 'agent') {
    await this.client.create('seed', { command, checkpoint: 'never' });
    await this.client.send('seed', 'raw ready');
    await this.client.snapshot('seed', { name });
    await this.client.delete('seed');
  }

  fork(vm, options = {}) {
    return this.client.create(vm, { snapshot: 'agent', ...options });
  }

  /** Sends an order to the test agent, and gives its answer. */
  async ask(vm, order = 'count', options = {}) {
    return (await this.client.send(vm, order, { wait: `${90 * PATIENCE}s`, ...options })).json();
  }

  /** Runs a script that must succeed, and gives its output. */
  async sh(vm, script) {
    const { exitCode, stdout, stderr } = await this.client.exec(vm, ['sh', '-ec', script]);
    assert.equal(exitCode, 0, stderr);
    return stdout.trim();
  }

  /** Returns once the agent is in the middle of "await <name>". */
  async begun(vm, name) {
    await this.sh(vm, `until [ -e /tmp/${name}.begun ]; do sleep 0.1; done`);
  }

  /** Stores a message or command without waiting for its outcome. */
  async post(subject, body, id, headers = []) {
    await submit(this.bus, subject, Buffer.from(typeof body === 'string' ? body : JSON.stringify(body)), [
      ['Torpor-Id', id],
      ...headers,
    ]);
  }

  /** Waits for a stored reply or result. Every one of the test agent's is JSON. */
  async outcome(subject) {
    const stream = subject.startsWith('result.') ? 'TORPOR_RESULTS' : 'TORPOR_REPLIES';
    const { data } = await until(`${subject} is stored`, () => new Stream(this.bus, stream).last(subject));
    return JSON.parse(Buffer.from(data).toString());
  }

  /** What the VM has said unasked, as JSON, once that is at least `count` messages. */
  outbox(vm, count = 0) {
    return until(`${vm} has published ${count}`, async () => {
      const said = [];
      for await (const { data } of new Stream(this.bus, 'TORPOR_OUTBOX').each(`vm.outbox.${vm}`))
        said.push(JSON.parse(Buffer.from(data).toString()));
      return said.length >= count && said;
    });
  }

  async log(vm) {
    let all = '';
    for await (const { text } of this.client.logs(vm)) all += text;
    return all;
  }

  /** Sends "hang" to a contract agent, and returns once it has begun. */
  hang(vm, id) {
    return new Promise((resolve, reject) => {
      const answered = this.ask(vm, { order: 'hang' }, { id, onChunk: () => resolve({ answered }) });
      answered.catch(reject);
    });
  }

  /** Hibernated, stored and let go by its host. */
  asleep(vm) {
    return until(`${vm} is asleep`, async () => {
      const found = await this.client.get(vm);
      return found.state === 'hibernated' && found.host === null && found;
    });
  }

  async sleep(vm) {
    await this.client.evict(vm);
    return this.asleep(vm);
  }

  async events(vm = undefined, type = undefined) {
    const events = new Map();
    for await (const event of this.client.events({ vm, type })) events.set(event.id, event);
    return [...events.values()];
  }

  /** The VM's events in short, such as "vm.restored wake". Quiet checkpoints and the agent's restarts depend on timing, and are left out. */
  async history(vm) {
    const events = (await this.events(vm)).filter(
      ({ sequence, type, data }) =>
        sequence !== undefined && data.reason !== 'quiet' && type !== 'torpor.agent.restarted',
    );
    return events.map(({ type, data }) =>
      [type.replace('torpor.', ''), data.reason].filter(Boolean).join(' '),
    );
  }

  /** Where it last ran. */
  async hostOf(vm) {
    const { host } = (await this.events(vm, 'vm.restored')).at(-1).data;
    return this.hosts.find(({ id }) => id === host);
  }

  hostIs({ id }, state) {
    return until(`${id} is ${state}`, async () =>
      (await this.client.listHosts()).find((host) => host.id === id && host.state === state),
    );
  }

  machines() {
    return machinesIn(this.folder);
  }

  /** There is a process for each running VM, and no other. */
  async assertNoOrphans() {
    const running = (await this.client.list()).filter(({ state }) => state === 'running');
    const tokens = running.map(({ generation }) => generation.token).sort();
    assert.deepEqual((await this.machines()).map(({ token }) => token).sort(), tokens);
    const strays = (await processesIn(this.folder)).filter(({ token }) => !tokens.includes(token));
    assert.deepEqual(strays, []);
    // A spare's folder lacks its mark for a moment as it is made or removed.
    await until(
      `only ${tokens} have folders`,
      async () => isDeepStrictEqual(await this.#machineFolders(), tokens),
      10_000 * PATIENCE,
    );
  }

  async #machineFolders() {
    const folders = await Promise.all(
      this.hosts.map(async (host) => {
        const root = join(host.visibleDataDir ?? host.dataDir, 'machines');
        return (await readdir(root)).filter(
          (name) => existsSync(join(root, name)) && !isSpareFolder(join(root, name)),
        );
      }),
    );
    return folders.flat().sort();
  }

  async checkAndClear() {
    await until('no VM is left', async () => {
      await Promise.all(
        (await this.client.list()).map(({ name }) => this.client.delete(name, { wait: '60s' })),
      );
      const fault = await this.assertNoOrphans().catch((error) => error);
      // A message that the test did not wait for may have created a VM meanwhile.
      if ((await this.client.list()).length > 0) return false;
      if (fault) throw fault;
      return true;
    });
    const events = [];
    for await (const event of this.client.events()) events.push(event);
    checkEvents(events);
  }

  async stop() {
    await Promise.all([
      this.client?.close(),
      this.bus?.close(),
      ...this.hosts.map((host) => host.stop('SIGKILL')),
    ]);
    await this.server?.stop();
    await removeFolder(this.folder);
    if (process.env.TORPOR_DEBUG) console.error(this.hosts.map((host) => host.log).join('\n'));
  }
}
