// One run: three computers, a few VMs with their messages, and a few kinds of fault, all from one seed.
import { createHash } from 'node:crypto';
import { DEFAULT_OPTIONS } from '#dist/schemas/options.js';
import { ensureStreams } from '#dist/src/bus/set-up.js';
import { FRESH } from '../support/model-guest.js';
import { range } from '../support/until.js';
import { CHECKERS } from './checkers.js';
import { Computer, LEASE_MS } from './computer.js';
import { FAULTS, HARMLESS } from './faults.js';
import { Network } from './network.js';
import { Scheduler } from './scheduler.js';

const [STORM_MS, LIMIT_MS] = [40_000, 1_500_000];
const [MESSAGES, MOST_FAULTS] = [16, 8];
const TEMPLATE = 'f'.repeat(64);
const encode = (value) => Buffer.from(JSON.stringify(value));

export class Fleet {
  vms = ['ann', 'bob', 'cy'];
  /** Every snapshot that was taken, and those in the store. */
  captured = new Map([[TEMPLATE, FRESH]]);
  store = new Map(this.captured);
  storeAwayUntilMs = 0;
  charges = [];
  sent = [];
  faults = 0;
  /** `{ checker, message }` of the first thing that went wrong. */
  failure;
  #history = createHash('sha256');
  #checkers;
  #trace;

  /** With `only`, just that checker is used. */
  constructor(seed, { trace, only }) {
    const scheduler = (this.scheduler = new Scheduler(seed));
    this.#trace = trace && ((...words) => trace((scheduler.nowMs / 1000).toFixed(3), ...words));
    this.network = new Network(scheduler);
    // Often too little for all the VMs.
    this.computers = ['a', 'b', 'c'].map(
      (name) => new Computer(this, name, scheduler.pick([400, 400, 800, 2000])),
    );
    this.isHarmless = scheduler.random() < 0.15;
    this.#checkers = Object.entries(CHECKERS)
      .filter(([name]) => name === (only ?? name))
      .map(([name, make]) => [name, make(this)]);
    this.network.server.watchers.push({
      stored: (message) => {
        this.#history.update(`${message.timeUs} ${message.subject}`).update(message.data);
        if (!message.subject.startsWith('torpor.host.'))
          this.#trace?.(message.subject, Buffer.from(message.data).toString());
        this.#check('stored', message);
      },
      deleted: (message) => this.#check('deleted', message),
    });
  }

  /** Gives a digest of all that the bus stored. */
  async run() {
    const { scheduler } = this;
    let isCalm = false;
    this.#play().then(() => (isCalm = true), this.fail);
    const isOver = await scheduler.runUntil(() => isCalm || this.failure, LIMIT_MS);
    this.#check('finish');
    if (!isOver) this.failure ??= { checker: 'liveness', message: 'the VMs do not all come to rest' };
    return this.#history.digest('hex');
  }

  fail = (error) => (this.failure ??= { checker: 'worker', message: error.stack });

  log = (host) => {
    const write = (...words) =>
      this.#trace?.(host, words.at(-1), words[0].vm ?? '', words[0].err?.stack ?? '');
    // What a host logs and tries again is still a fault in its code, if it is not one of its own errors.
    const judge = (...words) =>
      words[0].err instanceof TypeError ? this.fail(words[0].err) : write(...words);
    return { info: write, warn: judge, error: judge };
  };

  acted(machine) {
    this.#check('acted', machine);
  }

  later(delayMs, run) {
    this.scheduler.after(delayMs, run, this.scheduler.world);
  }

  order(hostId, order) {
    this.bus.nc.request(`live.host.${hostId}`, encode(order), { timeout: 1000 }).catch(() => undefined);
  }

  async #play() {
    const { scheduler, network, computers } = this;
    this.bus = await network.connect({ cutUntilMs: 0, heldUntilMs: 0 }, {});
    await ensureStreams(this.bus);
    const versions = [{ version: 1, digest: TEMPLATE, recipe: TEMPLATE, options: DEFAULT_OPTIONS }];
    this.#publish('$KV.torpor_templates.default', encode({ format: 1, name: 'default', versions }));
    for (const computer of computers) computer.start();
    for (const vm of this.vms) {
      const options = {
        keepalive: scheduler.pick(['100ms', '2s', '20s']),
        checkpoint: scheduler.pick(['1s', '5m', 'reply']),
        maxAttempts: 100,
      };
      this.#publish('vm.create', encode({ vm, ...options }));
    }
    await scheduler.sleep(2000);

    const kinds = Object.keys(this.isHarmless ? HARMLESS : FAULTS);
    const chosen = range(3).map(() => scheduler.pick(kinds));
    for (const number of range(MESSAGES))
      this.later(scheduler.between(0, STORM_MS), () => this.#send(`m${number}`));
    for (let left = scheduler.between(1, MOST_FAULTS); left > 0; left--)
      this.later(scheduler.between(0, STORM_MS), () => this.#inflict(scheduler.pick(chosen)));
    await scheduler.sleep(STORM_MS);

    for (const computer of computers) computer.trap = undefined;
    await this.#rest();
    this.#check('finish');
    // It shows what each VM remembers in the end.
    for (const vm of this.vms) this.#publish(`vm.inbox.${vm}`, Buffer.from('count'), 'last');
    await this.#rest();
  }

  #send(id) {
    const { scheduler } = this;
    const sent = {
      vm: scheduler.pick(this.vms),
      body: scheduler.pick(['count', 'count', 'pay', 'pay', 'timer']),
    };
    const publish = () => this.#publish(`vm.inbox.${sent.vm}`, Buffer.from(sent.body), id);
    this.sent.push(sent);
    publish();
    const chance = scheduler.random();
    if (chance < 0.1) this.later(scheduler.between(0, 3000), publish);
    else if (chance < 0.3)
      this.later(scheduler.between(0, 500), () =>
        this.#publish('vm.evict', encode({ vm: sent.vm, force: chance < 0.2 })),
      );
    else if (chance < 0.4)
      this.later(scheduler.between(0, 500), () => this.#publish('snapshot.take', encode({ vm: sent.vm })));
  }

  #inflict(kind) {
    const busy = this.computers.filter(({ machines }) => machines.size > 0);
    const computer = this.scheduler.pick([...this.computers, ...busy, ...busy]);
    this.#trace?.(`FAULT ${kind} ${computer.hostId}`);
    this.faults++;
    FAULTS[kind](this, computer);
  }

  /** Until no VM has an owner, and the bus has nothing left to do. */
  async #rest() {
    const { streams } = this.network.server;
    const count = (name) => streams.get(name).messages.size;
    const isAsleep = ({ data }) => JSON.parse(data).owner === null;
    const hasWork = () =>
      ['COMMANDS', 'CONTROL', 'INBOX', 'ALARMS'].some((name) => count(`TORPOR_${name}`) > 0);
    for (
      let rounds = 0;
      hasWork() || ![...streams.get('KV_torpor_vms').messages.values()].every(isAsleep);
      rounds++
    ) {
      // An order to resume can have been lost.
      if (rounds % 10 === 9) for (const { hostId } of this.computers) this.order(hostId, { op: 'resume' });
      await this.scheduler.sleep(LEASE_MS / 5);
    }
  }

  #publish(subject, data, id = undefined) {
    this.network.server.publish(subject, data, { headers: id ? [['Torpor-Id', [id]]] : [] });
  }

  #check(hook, subject) {
    for (const [checker, hooks] of this.#checkers) {
      try {
        hooks[hook]?.(subject);
      } catch (error) {
        this.failure ??= { checker, message: error.message };
      }
    }
  }
}
