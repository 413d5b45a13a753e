// What users ask of the fleet, through the real SDK. They do not wait for each other, and often repeat a request.
import { TorporError } from '#dist/schemas/errors.js';
import { Torpor } from '#dist/src/client/client.js';
import { WaitError } from '#dist/src/client/calls/requests.js';
import { range } from '../support/until.js';

const MAX_VMS = 6;

/** Each action is given the users, a VM's name and a new id. */
const ACTIONS = {
  message: (users, vm, id) => users.send(vm, id, users.pick(['count', 'pay', 'pay'])),
  timer: (users, vm, id) => users.send(vm, id, `timer ${users.pick(['1s', '3s', '10s'])}`),
  async recurringTimer(users, vm, id) {
    await users.send(vm, id, 'every 2s');
    await users.pause(7000);
    await users.send(vm, `${id}-stop`, `stop ${id}`);
  },
  async cancel(users, vm, id) {
    await users.send(vm, id, users.pick(['count', 'pay', `wait ${id}`]));
    await users.pause(users.pick([200, 3000]));
    await users.ask((torpor) => torpor.cancel(vm, { message: id, id: `${id}-cancel` }));
  },
  /** This wait has no time-out, so only its signal ends it. */
  async wait(users, vm, id) {
    await users.send(vm, id, `wait ${id}`);
    await users.pause(users.pick([500, 8000]));
    await users.signal(vm, `${id}-signal`, id);
  },
  /** Waits on one key compete for its signals, which can come early, late or never. */
  timedWait: (users, vm, id) =>
    Promise.all([
      users.pause(1000).then(() => users.send(vm, id, `wait go ${users.pick([500, 3000, 8000])}`)),
      users.chance(0.7) && users.pause(3000).then(() => users.signal(vm, `${id}-signal`, 'go')),
    ]),
  exec: (users, vm, id) => users.ask((torpor) => torpor.exec(vm, ['note', id], { id })),
  async rollBack(users, vm, id) {
    const taken = await users.ask((torpor) => torpor.snapshot(vm, { id: `${id}-take` }));
    if (taken) users.snapshots.push(taken.name);
    await users.useBriefly(vm, id);
    const snapshot = users.chance(0.2) ? users.pick(users.snapshots) : taken?.name;
    const done = await users.ask((torpor) => torpor.restore(vm, { snapshot, id }));
    if (done?.replaced && users.chance(0.3))
      await users.ask((torpor) => torpor.restore(vm, { snapshot: done.replaced, id: `${id}-undo` }));
  },
  async fork(users, vm, id) {
    const names = await users.fork(vm, id);
    await Promise.all(names.map((name) => users.useBriefly(name, name)));
  },
  async promote(users, vm, id) {
    const promote = async (name) => {
      await users.useBriefly(name, name);
      const options = { id: `${name}-win`, force: users.chance(0.4), keep: users.chance(0.3) };
      await users.ask((torpor) => torpor.vm(name).promote(options));
    };
    const names = await users.fork(vm, id);
    await Promise.all(names.filter((_, index) => index === 0 || users.chance(0.4)).map(promote));
  },
  /** The VM often has a backlog, and its name is often used again. */
  async delete(users, vm, id) {
    if (users.chance(0.6)) await users.send(vm, `${id}-backlog`, users.pick(['count', 'pay', 'timer 1s']));
    const deleted = users.ask((torpor) => torpor.delete(vm, { id }));
    await users.pause(2000);
    await Promise.all([deleted, users.chance(0.8) && users.create(vm, `${id}-again`)]);
  },
};

export class Users {
  /** The network reads these two fields, as it does a computer's. */
  cutUntilMs = 0;
  heldUntilMs = 0;
  vms = [];
  snapshots = [];
  #actions;
  #fleet;
  #scheduler;
  #torpor;
  #open = new Set();

  constructor(fleet, actions = Object.keys(ACTIONS)) {
    this.#actions = actions;
    this.#fleet = fleet;
    this.#scheduler = fleet.scheduler;
  }

  get isWaiting() {
    return this.#open.size > 0;
  }

  /** Each run uses only a few kinds of action, so that those meet each other often. */
  begin(bus, { count, withinMs }) {
    this.#torpor = new Torpor(bus);
    this.vms = ['ann', 'bob', 'cy'].slice(0, this.pick([1, 2, 2, 3]));
    for (const vm of this.vms) this.#track(this.create(vm, `create-${vm}`));
    const kinds = ['message', 'message', ...range(3).map(() => this.pick(this.#actions))];
    for (const number of range(count)) {
      const kind = this.pick(kinds);
      this.#track(this.pause(withinMs).then(() => this.#act(kind, this.pick(this.vms), `${kind}${number}`)));
    }
  }

  /** The answers show what each VM remembers in the end. */
  askWhatEachRemembers(vms) {
    for (const vm of vms)
      this.#track(
        this.send(vm, `last-${vm}`, 'count').then(() =>
          this.ask((torpor) => torpor.evict(vm, { id: 'rest' })),
        ),
      );
  }

  create(vm, id) {
    const options = {
      keepalive: this.pick(['100ms', '2s', '8s']),
      checkpoint: this.pick(['1s', '5m', 'reply']),
      maxAttempts: 100,
    };
    return this.ask((torpor) => torpor.create(vm, { ...options, id }));
  }

  /** Returns once the bus has the message. */
  send(vm, id, body) {
    return this.ask((torpor) => torpor.post(vm, body, { id }));
  }

  signal(vm, id, key) {
    return this.ask((torpor) => torpor.postSignal(vm, key, id, { id }));
  }

  /** Gives the names of the forks. Other users may address them at once. */
  async fork(vm, id) {
    const names = range(Math.min(this.pick([1, 1, 2]), MAX_VMS - this.vms.length)).map(
      (each) => `${id}-${each}`,
    );
    if (names.length === 0) return [];
    this.vms.push(...names);
    const deleteAfter = this.chance(0.15) ? '8s' : undefined;
    await this.ask((torpor) => torpor.vm(vm).fork({ names, deleteAfter, id }));
    return names;
  }

  /** Follows the remedy of a fork that was lost with its host. Until then it keeps its messages and its timers. */
  deleteLostFork(vm, id) {
    this.#track(this.pause(5000).then(() => this.ask((torpor) => torpor.delete(vm, { id }))));
  }

  /** Has the VM do some work, and usually waits for that. */
  async useBriefly(vm, stem) {
    const id = `${stem}-use`;
    const used = this.chance(0.3)
      ? ACTIONS.exec(this, vm, id)
      : this.ask((torpor) => torpor.send(vm, 'count', { id }));
    this.#track(used);
    await (this.chance(0.7) ? used : this.pause(300));
  }

  /** Gives the outcome, or undefined for a refusal. Now and then it sends the request again, early or late. */
  ask(request) {
    if (this.chance(0.15))
      this.#track(this.pause(this.pick([50, 3000, 10_000])).then(() => this.#retryUntilKnown(request)));
    return this.#retryUntilKnown(request);
  }

  pick(items) {
    return this.#scheduler.pick(items);
  }

  chance(share) {
    return this.#scheduler.random() < share;
  }

  pause(mostMs) {
    return this.#scheduler.sleep(this.#scheduler.between(0, mostMs));
  }

  /** An eviction or a snapshot often comes in the middle of an action. */
  async #act(kind, vm, id) {
    const force = this.chance(0.5);
    const disturb = this.chance(0.7)
      ? (torpor) => torpor.evict(vm, { force, id: `${id}-evict` })
      : (torpor) => torpor.snapshot(vm, { id: `${id}-snapshot` });
    if (this.chance(0.25)) this.#track(this.pause(500).then(() => this.ask(disturb)));
    await ACTIONS[kind](this, vm, id);
  }

  /** As the docs advise, it repeats the request with the same id for as long as the outcome is unknown. */
  async #retryUntilKnown(request) {
    for (;;) {
      try {
        return await request(this.#torpor);
      } catch (error) {
        if (!(error instanceof TorporError) || error.code === 'internal') throw error;
        if (!(error instanceof WaitError) && error.code !== 'bus_unavailable') return undefined;
      }
    }
  }

  #track(work) {
    const tracked = work.catch(this.#fleet.fail).then(() => this.#open.delete(tracked));
    this.#open.add(tracked);
  }
}
