import type { Duplex } from 'node:stream';
import { messageOf, type TorporError } from '../../../../schemas/errors.js';
import { ProtocolError } from '../../../../schemas/tunnel/packets.js';
import { setLongTimeout } from '../../../../schemas/values/duration.js';
import { noAnswer, stopped } from '../guest-link.js';
import { Relay } from './relay.js';
import { Runner } from './runner.js';

/** After working on one guest's events or requests for this long, the worker leaves that guest alone for the same time. */
const SLICE_MS = 5;
/** Output is gathered for this long before the worker reads it. */
const LOG_DELAY_MS = 200;

type TimerName = 'events' | 'inputs' | 'log' | 'commit';

interface Watcher {
  /** Returns whether the wait is over. */
  look(): boolean;
  reject(error: Error): void;
}

/** Decides when a guest's supervisor runs and when its orders leave. Nothing that the guest sends is trusted. */
export class SupervisorLoop {
  readonly relay = new Relay();
  readonly runner: Runner;
  /** Whether the agent's requests and time limits are served. They wait while the agent is frozen. */
  isServing = false;
  /** Whether the worker's calls may end. They wait from the start of a freeze until the thaw. */
  isOpen = false;
  closedError: TorporError | undefined;
  #watchers: Watcher[] = [];
  readonly #timers = new Map<TimerName, () => void>();

  constructor(
    redactionKey: Buffer,
    private readonly onBroken: (reason: string) => void,
  ) {
    this.runner = new Runner(this.relay, redactionKey);
  }

  attach(socket: Duplex): void {
    this.relay.use(socket);
    socket.on('data', (data: Buffer) => {
      this.relay.receive(data);
      this.#takeEvents();
    });
  }

  /** Runs `work` on the supervisor. An error means that the guest has forged the state, and ends the machine. */
  run<T>(work: (runner: Runner) => T): T {
    if (this.closedError) throw this.closedError;
    try {
      return work(this.runner);
    } catch (error) {
      throw this.break(`it sent garbage on its channel (${messageOf(error)})`);
    }
  }

  /** Takes in what has come, sends the orders, and ends the waits that are over. The orders may wait for `delayMs`. */
  turn(delayMs = 0): void {
    this.#guarded(() => {
      if (this.relay.isClogged) throw new ProtocolError('it sends events, and does not read its orders');
      if (this.isServing) {
        this.#takeInputs();
        this.#readLogSoon();
      }
      if (!this.isOpen) return;
      if (delayMs > 0) this.#after('commit', delayMs, () => this.turn());
      else if (this.runner.isCommitDue) this.#commit();
      this.#watchers = this.#watchers.filter((watcher) => !watcher.look());
    });
  }

  /** Settles with the first value of `look` that is not undefined. */
  until<T>(look: (runner: Runner) => T | undefined): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.closedError) return reject(this.closedError);
      const isOver = (): boolean => {
        const value = look(this.runner);
        if (value !== undefined) resolve(value);
        return value !== undefined;
      };
      this.#watchers.push({ look: isOver, reject });
      this.turn();
    });
  }

  /** Sends the orders and the state, and settles when the guest has them. */
  confirm(): Promise<void> {
    if (this.closedError) return Promise.reject(this.closedError);
    if (this.runner.isLoaded) this.runner.orderState();
    return this.relay.commitAndConfirm();
  }

  close(reason: string): TorporError {
    const error = (this.closedError ??= stopped(reason));
    for (const stop of this.#timers.values()) stop();
    for (const watcher of this.#watchers.splice(0)) watcher.reject(error);
    this.relay.close(error);
    return error;
  }

  break(reason: string): TorporError {
    if (this.closedError) return this.closedError;
    const error = this.close(reason);
    this.onBroken(reason);
    return error;
  }

  #commit(): void {
    this.runner.orderState();
    this.relay.commit();
  }

  #takeEvents(): void {
    const { runner, relay } = this;
    if (this.#timers.has('events')) return;
    this.#guarded(() => {
      for (let event, startMs = performance.now(); (event = relay.nextEvent());) {
        runner.receive(event);
        const spentMs = performance.now() - startMs;
        if (spentMs < SLICE_MS || !relay.hasEvent) continue;
        relay.pause();
        return this.#after('events', spentMs, () => this.#takeEvents());
      }
      relay.resume();
    });
    this.turn();
  }

  #takeInputs(): void {
    const { runner, relay } = this;
    if (this.#timers.has('inputs')) return;
    for (const startMs = performance.now(); runner.hasInput && relay.hasRoom;) {
      runner.takeInput();
      const spentMs = performance.now() - startMs;
      if (spentMs < SLICE_MS) continue;
      runner.takeAlarm();
      return this.#after('inputs', spentMs, () => this.turn());
    }
  }

  #readLogSoon(): void {
    const { log } = this.runner;
    if (!log.hasNews || log.report.text !== '') return;
    this.#after('log', LOG_DELAY_MS, () => {
      if (!this.isOpen) return;
      log.hasNews = false;
      this.relay.order({ kind: 'readOutput' });
      this.turn();
    });
  }

  #after(name: TimerName, ms: number, run: () => void): void {
    if (this.#timers.has(name)) return;
    const stop = setLongTimeout(ms, () => {
      this.#timers.delete(name);
      run();
    });
    this.#timers.set(name, stop);
  }

  #guarded(work: () => void): void {
    try {
      this.run(work);
    } catch {
      // The link is closed, which fails every call.
    }
  }
}

/** Fails with a `timeout` if the guest takes longer than `timeoutMs`. */
export function within<T>(timeoutMs: number, method: string, answer: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const cancel = setLongTimeout(timeoutMs, () => reject(noAnswer(method, timeoutMs)));
    void answer.then(resolve, reject).finally(cancel);
  });
}
