// Virtual time and a seeded source of chance. One event runs at a time, with all the promises that it settles, so
// whatever it schedules belongs to the same process, and a seed always gives the same run.
import crypto from 'node:crypto';
import { syncBuiltinESMExports } from 'node:module';
import timers from 'node:timers/promises';

export const EPOCH_MS = Date.UTC(2030, 0);
const SETTLED = Promise.resolve();
const nextTick = process.nextTick.bind(process);

/** Something that can be killed or paused, with a wall clock of its own. */
export class Process {
  isAlive = true;
  pausedUntilMs = 0;

  constructor(skewMs = 0) {
    this.skewMs = skewMs;
  }
}

class Event {
  constructor(atMs, order, run, owner) {
    this.atMs = atMs;
    this.order = order;
    this.run = run;
    this.owner = owner;
  }

  unref() {
    return this;
  }
}

export class Scheduler {
  static active;
  nowMs = 0;
  world = new Process();
  /** The bus's own code settles no promise, so the next event need not wait for any. */
  server = new Process();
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
    const event = new Event(this.nowMs + delayMs, this.#count++, run, owner);
    if (delayMs !== Infinity) this.#push(event);
    return event;
  }

  sleep(delayMs) {
    return new Promise((resolve) => this.after(delayMs, resolve));
  }

  /** Returns whether `isDone` came true in time. */
  runUntil(isDone, limitMs) {
    return new Promise((resolve) => {
      // A tick that is asked for in a promise's callback comes after every other such callback.
      const afterPromises = () => nextTick(goOn);
      const goOn = () => {
        while (!isDone()) {
          const event = this.#pop();
          if (!event || event.atMs > limitMs) return resolve(false);
          if (!event.run || !event.owner.isAlive) continue;
          this.nowMs = event.atMs;
          if (event.owner.pausedUntilMs > this.nowMs) {
            event.atMs = event.owner.pausedUntilMs;
            this.#push(event);
            continue;
          }
          this.current = event.owner;
          event.run();
          if (event.owner !== this.server) return void SETTLED.then(afterPromises);
        }
        resolve(true);
      };
      void SETTLED.then(afterPromises);
    });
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
    const first = heap[0];
    const last = heap.pop();
    if (heap.length === 0) return first;
    let at = 0;
    for (let child = 1; child < heap.length; child = 2 * at + 1) {
      if (child + 1 < heap.length && isEarlier(heap[child + 1], heap[child])) child++;
      if (!isEarlier(heap[child], last)) break;
      heap[at] = heap[child];
      at = child;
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
  const randomBytes = (count) => {
    const bytes = Buffer.allocUnsafe(count);
    for (let index = 0; index < count; index++) bytes[index] = Math.random() * 256;
    return bytes;
  };
  const setTimeout = (run, delayMs, ...args) =>
    Scheduler.active.after(Math.max(1, delayMs), args.length > 0 ? () => run(...args) : run);
  const clear = (timer) => timer && (timer.run = undefined);
  Object.assign(globalThis, {
    setTimeout,
    clearTimeout: clear,
    setInterval(run, periodMs) {
      const interval = { run };
      const tick = () => interval.run && (setTimeout(tick, periodMs), run());
      setTimeout(tick, periodMs);
      return interval;
    },
    clearInterval: clear,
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
    setTimeout(() => controller.abort('timeout'), delayMs);
    return controller.signal;
  };
  // What a stream does in its next tick belongs to the same event too.
  process.nextTick = (run, ...args) => void SETTLED.then(() => run(...args));
  Math.random = () => Scheduler.active.random();
  const generateKeyPairSync = () => {
    const key = Buffer.concat([Buffer.from('302e020100300506032b657004220420', 'hex'), randomBytes(32)]);
    const privateKey = crypto.createPrivateKey({ key, format: 'der', type: 'pkcs8' });
    return { privateKey, publicKey: crypto.createPublicKey(privateKey) };
  };
  Object.assign(crypto, {
    randomBytes,
    generateKeyPairSync,
    randomUUID: () => randomBytes(16).toString('hex'),
  });
  syncBuiltinESMExports();
}
