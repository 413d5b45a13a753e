// One run: three computers, a few VMs with their users, and a few kinds of fault, all from one seed.
import { createHash } from 'node:crypto';
import { DEFAULT_OPTIONS } from '#dist/schemas/values/options.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { FRESH } from '../support/model-guest.js';
import { range } from '../support/until.js';
import * as CHECKERS from './checkers/index.js';
import { Computer } from './computer.js';
import { FAULTS, HARMLESS } from './faults.js';
import { History } from './history.js';
import { Network } from './network.js';
import { Scheduler } from './scheduler.js';
import { Users } from './users.js';

const LIMIT_MS = 1_500_000;
const ACTIONS = 10;
const MAX_FAULTS = 8;
const TEMPLATE = 'f'.repeat(64);
const encode = (value) => Buffer.from(JSON.stringify(value));

export class Fleet {
  /** Every snapshot that was taken, and those in the store. */
  captured = new Map([[TEMPLATE, FRESH]]);
  store = new Map(this.captured);
  storeAwayUntilMs = 0;
  charges = [];
  faults = 0;
  /** `{ checker, message }` of the first thing that went wrong. */
  failure;
  #stored = [];
  /** For each hook, the checkers that have it. */
  #hooks = {};
  #faultKinds;
  #trace;

  /** With `only`, just that checker is used. With `faults` or `actions`, only those kinds are. */
  constructor(seed, { trace, only, faults, actions }) {
    const scheduler = (this.scheduler = new Scheduler(seed));
    this.#trace = trace && ((...words) => trace((scheduler.nowMs / 1000).toFixed(3), ...words));
    this.network = new Network(scheduler);
    // The hosts often have too little memory for all the VMs.
    this.computers = ['a', 'b', 'c'].map(
      (name) => new Computer(this, name, scheduler.pick([400, 400, 800, 2000])),
    );
    this.users = new Users(this, actions);
    this.isHarmless = !faults && scheduler.random() < 0.15;
    this.#faultKinds = faults ?? Object.keys(this.isHarmless ? HARMLESS : FAULTS);
    /** The share of the agents' steps that are very slow. */
    this.longSteps = scheduler.pick([0, 0, 0.02, 0.02, 0.1]);
    this.history = new History(this.captured, (hook, ...args) => this.check(hook, ...args));
    for (const checker of only ? [only] : Object.keys(CHECKERS))
      for (const [hook, run] of Object.entries(CHECKERS[checker](this)))
        (this.#hooks[hook] ??= []).push({ checker, run });
    this.network.onPublish = (message) => this.check('published', message);
    this.network.server.watchers.push({
      stored: (message) => this.#onStored(message),
      deleted: (message) => this.history.deleted(message),
    });
  }

  async run() {
    let hasSettled = false;
    this.#play().then(() => (hasSettled = true), this.fail);
    const isOver = await this.scheduler.runUntil(() => hasSettled || this.failure, LIMIT_MS);
    this.check('finish');
    if (!isOver) this.failure ??= { checker: 'liveness', message: 'the VMs do not all come to rest' };
  }

  /** A hash of every message that the bus stored. */
  digest() {
    const hash = createHash('sha256');
    for (const { timeUs, subject, data } of this.#stored) hash.update(`${timeUs} ${subject}`).update(data);
    return hash.digest('hex');
  }

  fail = (error) => (this.failure ??= { checker: 'worker', message: error.stack });

  log = (host) => {
    const write = (...words) =>
      this.#trace?.(host, words.at(-1), words[0].vm ?? '', words[0].err?.stack ?? '');
    // An error that a host logs and retries still fails the run, unless it is one of Torpor's expected errors.
    const isFault = (error) =>
      error instanceof TypeError || error?.code === 'internal' || error?.message?.endsWith('has no VM.');
    const judge = (...words) => (isFault(words[0].err) ? this.fail(words[0].err) : write(...words));
    return { info: write, warn: judge, error: judge };
  };

  check(hook, first, second) {
    if (first?.guest) this.#trace?.(`GUEST ${first.vm} ${first.token} ${hook}`, JSON.stringify(second));
    for (const { checker, run } of this.#hooks[hook] ?? []) {
      try {
        run(first, second);
      } catch (error) {
        this.failure ??= { checker, message: error.code === 'ERR_ASSERTION' ? error.message : error.stack };
      }
    }
  }

  later(delayMs, run) {
    this.scheduler.after(delayMs, run, this.scheduler.world);
  }

  order(hostId, order) {
    this.bus.nc.request(`live.host.${hostId}`, encode(order), { timeout: 1000 }).catch(() => undefined);
  }

  #onStored(message) {
    const { subject, data, sender } = message;
    this.#stored.push(message);
    if (!subject.startsWith('torpor.host.'))
      this.#trace?.(
        sender?.place.hostId ?? 'user',
        subject,
        message.headerValue('Torpor-Id') ?? '',
        data.toString(),
      );
    try {
      this.history.stored(message);
      if (subject.startsWith('event.vm.failed.') && message.json.data.error.code === 'snapshot_damaged')
        this.users.deleteLostFork(message.json.subject, message.json.id);
    } catch (error) {
      this.fail(error);
    }
  }

  async #play() {
    const { scheduler, network, computers, users } = this;
    this.bus = await network.connect(users, {});
    await ensureStreams(this.bus);
    const options = { ...DEFAULT_OPTIONS, command: ['model'] };
    const versions = [{ version: 1, digest: TEMPLATE, recipe: TEMPLATE, agent: 'model', options }];
    network.server.publish('$KV.torpor_templates.default', encode({ format: 1, name: 'default', versions }));
    for (const computer of computers) computer.start();

    // In a short run, actions and faults overlap. In a long one, an action can overlap a takeover.
    const activeMs = scheduler.pick([5000, 10_000, 20_000, 30_000]);
    const chosen = range(3).map(() => scheduler.pick(this.#faultKinds));
    users.begin(this.bus, { count: ACTIONS, withinMs: activeMs });
    for (let left = scheduler.between(1, MAX_FAULTS); left > 0; left--)
      this.later(scheduler.between(100, activeMs + 2000), () => this.#inject(scheduler.pick(chosen)));
    await scheduler.sleep(activeMs + 2000);

    await this.#untilSettled();
    for (const computer of computers) computer.trap = undefined;
    network.trap = undefined;
    this.check('finish');
    const living = [...this.history.records.values()].filter(({ vm }) => vm && vm.state !== 'deleted');
    users.askWhatEachRemembers(living.map(({ name }) => name));
    await this.#untilSettled();
  }

  #inject(kind) {
    const busy = this.computers.filter(({ machines }) => machines.size > 0);
    const computer = this.scheduler.pick([...this.computers, ...busy, ...busy]);
    this.#trace?.(`FAULT ${kind} ${computer.hostId}`);
    this.faults++;
    FAULTS[kind](this, computer);
  }

  /** Waits until every user has an outcome, no VM has an owner, and the bus has nothing left to do. */
  async #untilSettled() {
    const held = (name) => [...this.network.server.streams.get(name).messages.values()];
    const { records } = this.history;
    const isHeld = (uid) =>
      [...held('TORPOR_EFFECTS'), ...held('TORPOR_SIGNALS')].some(({ subject }) => subject.includes(uid));
    // An earlier owner's wake-up is void. A snapshot's is an hour away, and a deleted VM's mostly has nothing to free.
    const isDue = ({ json: { vm, epoch, uid } }) => (uid ? isHeld(uid) : records.get(vm)?.epoch <= epoch);
    // After a crash, a cancelled or repeated message can stay until its VM's next snapshot.
    const isOpen = ({ subject, seq }) => {
      const name = subject.split('.')[2];
      const isAnswered = this.history.inbox(name).some((each) => each.seq === seq && each.outcome?.timeline);
      return isAnswered || !(seq <= records.get(name)?.inbox.seq);
    };
    const hasWork = () =>
      this.users.isWaiting ||
      held('KV_torpor_vms').some(({ json }) => json.owner !== null && json.vm) ||
      ['COMMANDS', 'CONTROL'].some((name) => held(`TORPOR_${name}`).length > 0) ||
      held('TORPOR_INBOX').some(isOpen) ||
      held('TORPOR_ALARMS').some(isDue);
    for (let rounds = 1; hasWork(); rounds++) {
      // An order to resume can have been lost.
      if (rounds % 40 === 0) for (const { hostId } of this.computers) this.order(hostId, { op: 'resume' });
      await this.scheduler.sleep(500);
    }
  }
}
