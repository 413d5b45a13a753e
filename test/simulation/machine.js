// One simulated microVM: a model guest that runs only while it is resumed and its host's watchdog allows it.
import { TorporError } from '#dist/schemas/errors.js';
import { MODEL_PLATFORM, ModelGuest } from '../support/model-guest.js';
import { Process } from './scheduler.js';

const nothing = () => undefined;
const done = () => Promise.resolve();

/** A machine outlives its worker, as a real VMM does. */
export class Machine {
  guard;
  #process = new Process();
  #isPaused = true;
  #backlog = [];
  #worker;
  #onExit;

  constructor(computer, vm, token, state) {
    const { scheduler, fleet } = computer;
    Object.assign(this, { computer, vm, token, scheduler });
    /** The state that it was restored from. */
    this.origin = state;
    // Now and then, a step of an agent's takes longer than a takeover.
    const stepMs = (chance = scheduler.random()) =>
      chance < fleet.longSteps ? 25_000 : chance > 0.92 ? 4000 : 100;
    this.guest = new ModelGuest(state, {
      charges: fleet.charges,
      tell: (what, details) => fleet.check(what, this, details),
      later: (run) => scheduler.after(scheduler.between(1, stepMs()), () => this.#run(run), this.#process),
      toGuest: (run) => scheduler.after(1, () => this.#run(run), this.#process),
      after: (ms, run) => scheduler.after(ms, () => this.#run(run), this.#process),
    });
    computer.machines.set(token, this);
  }

  get isRunning() {
    return this.#process.isAlive && !this.#isPaused && this.computer.allows(this);
  }

  end() {
    this.#process.isAlive = false;
    this.computer.machines.delete(this.token);
    if (this.#worker) this.scheduler.after(1, () => this.#onExit('it ended'), this.#worker);
  }

  /** Returns the driver's `Machine` interface, for the worker that calls this. */
  handle() {
    const worker = (this.#worker = this.scheduler.current);
    const exited = new Promise((resolve) => (this.#onExit = resolve));
    if (!this.#process.isAlive) this.#onExit('it ended');
    let socket;
    return {
      platform: MODEL_PLATFORM,
      exited,
      onStall: nothing,
      grow: done,
      threadTimes: () => Promise.resolve(new Map()),
      resume: () => this.#control(() => (this.#isPaused = false)),
      pause: () =>
        this.#control(() => (this.#isPaused = true)).then(() => JSON.parse(JSON.stringify(this.guest.state))),
      connect: () =>
        Promise.resolve((socket ??= this.guest.connect((run) => this.scheduler.after(1, run, worker)))),
      kill: () => Promise.resolve(this.end()),
    };
  }

  /** A stopped process answers nothing. */
  async #control(work) {
    for (let waitedMs = 0; this.#process.isAlive && !this.computer.allows(this); waitedMs += 500) {
      if (waitedMs >= 30_000) throw new TorporError('timeout', 'The VMM does not answer.');
      await this.scheduler.sleep(500);
    }
    if (!this.#process.isAlive) throw new TorporError('machine_failed', 'The VMM has ended.');
    work();
  }

  /** Queues work of the guest's, which runs in order once the machine may run. */
  #run(work) {
    const drain = () => {
      if (this.#isPaused || !this.computer.allows(this)) this.scheduler.after(300, drain, this.#process);
      else for (const each of this.#backlog.splice(0)) each();
    };
    if (this.#backlog.push(work) === 1) drain();
  }
}
