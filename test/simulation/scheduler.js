// Virtual time and a seeded source of chance. One event runs at a time, with all the promises that it settles, so
// whatever it schedules belongs to the same process, and a seed always gives the same run.
import crypto from 'node:crypto';
import { syncBuiltinESMExports } from 'node:module';
import timers from 'node:timers/promises';

const EPOCH_MS = Date.UTC(2030, 0);
/** A tick that is asked for in a promise's callback comes after every other such callback. */
const drain = () => new Promise((resolve) => process.nextTick(resolve));

/** Something that can be killed or paused, with a wall clock of its own. */
export class Process {
  isAlive = true;
  pausedUntilMs = 0;

  constructor(skewMs = 0) {
    this.skewMs = skewMs;
  }
}

export class Scheduler {
  static active;
  nowMs = 0;
  world = new Process();
  current = this.world;
  #heap = [];
  #count = 0;
  #state;

  constructor(seed) {
    this.#state = crypto.createHash('sha256').update(String(seed)).digest().readInt32LE();
    Scheduler.active = this;
  }

  random() {
    let bits = (this.#state = (this.#state + 0x6d2b79f5) | 0);
    bits = Math.imul(bits ^ (bits >>> 15), bits | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  }

  between(least, most) {
    return least + this.random() * (most - least);
  }

  pick(items) {
    return items[Math.floor(this.random() * items.length)];
  }

  after(delayMs, run, owner = this.current) {
    const event = { atMs: this.nowMs + delayMs, order: this.#count++, run, owner, unref: () => event };
    if (delayMs !== Infinity) this.#push(event);
    return event;
  }

  sleep(delayMs) {
    return new Promise((resolve) => this.after(delayMs, resolve));
  }

  /** Returns whether `isDone` came true in time. */
  async runUntil(isDone, limitMs) {
    await drain();
    while (!isDone()) {
      const event = this.#pop();
      if (!event || event.atMs > limitMs) return false;
      if (!event.run || !event.owner.isAlive) continue;
      this.nowMs = event.atMs;
      if (event.owner.pausedUntilMs > this.nowMs) {
        this.#push(Object.assign(event, { atMs: event.owner.pausedUntilMs }));
        continue;
      }
      this.current = event.owner;
      event.run();
      await drain();
    }
    return true;
  }

  #push(event) {
    const heap = this.#heap;
    let at = heap.length;
    for (; at > 0 && isEarlier(event, heap[(at - 1) >> 1]); at = (at - 1) >> 1)
      heap[at] = heap[(at - 1) >> 1];
    heap[at] = event;
  }

  #pop() {
    const heap = this.#heap;
    const [first, last] = [heap[0], heap.pop()];
    if (heap.length === 0) return first;
    let at = 0;
    for (let child = 1; child < heap.length; child = 2 * at + 1) {
      if (child + 1 < heap.length && isEarlier(heap[child + 1], heap[child])) child++;
      if (!isEarlier(heap[child], last)) break;
      [heap[at], at] = [heap[child], child];
    }
    heap[at] = last;
    return first;
  }
}

function isEarlier(a, b) {
  return a.atMs < b.atMs || (a.atMs === b.atMs && a.order < b.order);
}

/** For the rest of this process's life, time and chance are those of the active scheduler. */
export function replaceTimeAndChance() {
  const wallMs = () => Math.floor(EPOCH_MS + Scheduler.active.nowMs + Scheduler.active.current.skewMs);
  const randomBytes = (count) => Buffer.from(Array.from({ length: count }, () => Math.random() * 256));
  const setTimeout = (run, delayMs, ...args) =>
    Scheduler.active.after(Math.max(1, delayMs), () => run(...args));
  Object.assign(globalThis, {
    setTimeout,
    clearTimeout: (event) => event && (event.run = undefined),
    performance: { now: () => Scheduler.active.nowMs },
    Date: class extends Date {
      static now = wallMs;
      constructor(time = wallMs()) {
        super(time);
      }
    },
  });
  Object.assign(timers, {
    setTimeout: (delayMs, value, { signal } = {}) =>
      new Promise((resolve, reject) => {
        const abort = () => reject(new Error('The wait was aborted.'));
        if (signal?.aborted) return abort();
        signal?.addEventListener('abort', abort);
        setTimeout(() => {
          signal?.removeEventListener('abort', abort);
          resolve(value);
        }, delayMs);
      }),
    setImmediate: () => Scheduler.active.sleep(0),
  });
  AbortSignal.timeout = (delayMs) => {
    const controller = new AbortController();
    setTimeout(() => controller.abort(), delayMs);
    return controller.signal;
  };
  Math.random = () => Scheduler.active.random();
  Object.assign(crypto, { randomBytes, randomUUID: () => randomBytes(16).toString('hex') });
  syncBuiltinESMExports();
}
