// What lies between a host and the bus: the NATS clients, and a network that delays, drops, repeats and holds back.
import { errors } from '@nats-io/transport-node';
import { Bus } from '#dist/src/bus/bus.js';
import { OLDEST_SERVER } from '#dist/src/bus/connection/inspect.js';
import { JetStream } from './jetstream.js';

export class Network {
  /** The chance that a packet is lost, and that a consumer's message comes twice. */
  loss = 0;
  repeats = 0;
  connections = new Set();
  /** For each subject, a set of `{ connection, callback }`. */
  subscriptions = new Map();
  /** Called for each publish to a stream, before the stream accepts or refuses it. */
  onPublish;
  /** Called with the sender and the subject of each publish to a stream, just before it is sent. */
  trap;

  constructor(scheduler) {
    this.scheduler = scheduler;
    this.server = new JetStream(scheduler);
  }

  /** `place` is a machine: `heldUntilMs` is a silent partition, and `cutUntilMs` one that closes connections. */
  async connect(place, options) {
    while (place.cutUntilMs > this.scheduler.nowMs) await this.scheduler.sleep(250);
    return new Bus(new Connection(this, place, options.timeoutMs ?? 5000).clients(), options);
  }

  cut(place, durationMs) {
    place.cutUntilMs = Math.max(place.cutUntilMs, this.scheduler.nowMs + durationMs);
    for (const connection of this.connections) if (connection.place === place) connection.break();
  }

  /** The bus notices at once that a process has died. */
  dropDead() {
    for (const connection of this.connections) if (!connection.owner.isAlive) connection.close();
  }
}

class Connection {
  isUp = true;
  isClosed = false;
  calls = new Set();
  /** Counts the TCP sessions of this connection. Packets of an earlier session are lost. */
  #session = 0;
  #status = new Queue();
  #pulls = new Set();
  #lastMs = { out: 0, back: 0 };

  constructor(network, place, timeoutMs) {
    this.network = network;
    this.place = place;
    this.timeoutMs = timeoutMs;
    this.scheduler = network.scheduler;
    this.owner = network.scheduler.current;
    network.connections.add(this);
  }

  break() {
    const { scheduler } = this;
    if (!this.isUp) return;
    this.isUp = false;
    this.#session++;
    this.#endPulls();
    scheduler.after(1, () => this.#status.push({ type: 'disconnect' }), this.owner);
    const reconnect = () => {
      if (this.isClosed) return;
      if (this.place.cutUntilMs > scheduler.nowMs)
        return scheduler.after(
          this.place.cutUntilMs - scheduler.nowMs + scheduler.between(1, 2000),
          reconnect,
        );
      this.isUp = true;
      this.#status.push({ type: 'reconnect' });
    };
    scheduler.after(2, reconnect, this.owner);
  }

  close() {
    [this.isUp, this.isClosed] = [false, true];
    this.#endPulls();
    this.network.connections.delete(this);
  }

  /**
   * Delivers packets in order, as TCP does. What was sent still arrives after its sender has closed or died. `call`
   * is told if the packet is lost, or will arrive after the call's deadline.
   */
  send(way, run, call = undefined) {
    const { scheduler, network, place } = this;
    if (!this.isUp || scheduler.random() < network.loss) return call?.mayTimeOut();
    const session = this.#session;
    const atMs = Math.max(this.#lastMs[way], place.heldUntilMs, scheduler.nowMs) + scheduler.between(0.1, 3);
    this.#lastMs[way] = atMs;
    if (call && atMs >= call.deadlineMs) call.mayTimeOut();
    const arrive = () =>
      session === this.#session && (way === 'out' || !this.isClosed) ? run() : call?.mayTimeOut();
    scheduler.after(atMs - scheduler.nowMs, arrive, way === 'out' ? scheduler.server : this.owner);
  }

  /** `serve` runs on the bus, and is given the call to answer. */
  request(serve, timeoutMs = this.timeoutMs) {
    return new Promise((resolve, reject) => {
      const call = new Call(this, timeoutMs, resolve, reject);
      this.send('out', () => serve(call), call);
    });
  }

  call(work) {
    return this.request((call) => {
      try {
        call.answer(undefined, work(this.network.server));
      } catch (error) {
        call.answer(error);
      }
    });
  }

  clients() {
    const on = (name, work) => this.call(({ streams }) => work(streams.get(name)));
    const nc = {
      info: { max_payload: 2 ** 20, version: OLDEST_SERVER },
      status: () => this.#status,
      isClosed: () => this.isClosed,
      subscribe: (subject, { callback }) => this.#subscribe(subject, callback),
      request: (subject, data, { timeout }) =>
        this.request((call) => this.#route(subject, data, call), timeout),
      close: () => {
        this.close();
        for (const call of this.calls) call.end(new errors.ClosedConnectionError());
        this.#status.stop();
      },
    };
    const streams = {
      add: (config) => this.call((server) => server.add(config)),
      names: () => [...this.network.server.streams.keys()],
      info: (name, options) => on(name, (stream) => stream.info(options?.subjects_filter)),
      getMessage: (name, request) => on(name, (stream) => stream.get(request)),
      deleteMessage: (name, seq) => on(name, (stream) => stream.delete(seq)),
      purge: (name, request) => on(name, (stream) => stream.purge(request)),
    };
    const consumers = {
      add: (name, config) => on(name, (stream) => stream.addConsumer(config)),
      info: (name, consumer) =>
        on(name, (stream) => ({ delivered: { stream_seq: stream.consumer(consumer).deliveredSeq } })),
    };
    const js = {
      publish: (subject, data, options) => {
        this.network.trap?.(this.place, subject);
        return this.call(() => this.#publish(subject, data, options));
      },
      consumers: {
        get: (name, consumer) =>
          on(name, (stream) => stream.consumer(consumer)).then((found) => ({
            consume: () => this.#consume(found),
          })),
      },
    };
    return { nc, js, jsm: { streams, consumers }, servers: [] };
  }

  /** Subscribers also hear a publish that the stream refuses. */
  #publish(subject, data = Buffer.alloc(0), options = {}) {
    const { network } = this;
    network.onPublish({ subject, data, sender: this });
    for (const { connection, callback } of network.subscriptions.get(subject) ?? [])
      connection.send('back', () => callback(null, { data, headers: options.headers }));
    return network.server.publish(subject, data, options, this);
  }

  #subscribe(subject, callback) {
    const { subscriptions } = this.network;
    const subscription = { connection: this, callback };
    if (!subscriptions.has(subject)) subscriptions.set(subject, new Set());
    subscriptions.get(subject).add(subscription);
    return { unsubscribe: () => subscriptions.get(subject).delete(subscription) };
  }

  #route(subject, data, call) {
    const serving = [...(this.network.subscriptions.get(subject) ?? [])].filter(
      (each) => each.connection.isUp,
    );
    if (serving.length === 0)
      return call.answer(
        new errors.RequestError('no responders', { cause: new errors.NoRespondersError(subject) }),
      );
    const { connection, callback } = this.scheduler.pick(serving);
    const respond = (response) => connection.send('out', () => call.answer(undefined, { data: response }));
    call.mayTimeOut();
    connection.send('back', () => callback(null, { data, respond }));
  }

  #consume(consumer) {
    const { scheduler, network } = this;
    const deliveries = new Queue();
    const puller = ({ seq, subject, data, header, timeUs }) => {
      const ack = () => this.send('out', () => consumer.ack(seq));
      const nak = (delayMs) => this.send('out', () => consumer.nak(seq, delayMs));
      // The time is put in the middle of its microsecond, so that rounding to a double keeps that microsecond.
      const info = { timestampNanos: timeUs * 1000 + 500 };
      const deliver = () =>
        this.send('back', () => deliveries.push({ seq, subject, data, headers: header, info, ack, nak }));
      deliver();
      if (scheduler.random() < network.repeats)
        scheduler.after(scheduler.between(0, 4000), deliver, scheduler.server);
    };
    const pull = { end: () => consumer.pullers.delete(puller), deliveries };
    const pump = () => consumer.pump();
    this.#pulls.add(pull);
    consumer.pullers.add(puller);
    scheduler.after(1, pump, scheduler.server);
    deliveries.onStop = pull.end;
    if (this.isClosed) deliveries.stop();
    return deliveries;
  }

  #endPulls() {
    for (const { end, deliveries } of this.#pulls) {
      end();
      if (this.isClosed) this.scheduler.after(0, () => deliveries.stop(), this.owner);
    }
  }
}

/** A request that waits for its answer. Nearly all are answered at once, so its timer is set only when it may be needed. */
class Call {
  #connection;
  #resolve;
  #reject;
  #timer;

  constructor(connection, timeoutMs, resolve, reject) {
    this.deadlineMs = connection.scheduler.nowMs + timeoutMs;
    this.#connection = connection;
    this.#resolve = resolve;
    this.#reject = reject;
    connection.calls.add(this);
  }

  mayTimeOut() {
    const { scheduler, owner } = this.#connection;
    const delayMs = Math.max(0, this.deadlineMs - scheduler.nowMs);
    this.#timer ??= scheduler.after(delayMs, () => this.end(new errors.TimeoutError()), owner);
  }

  /** A process that was paused past the deadline runs its timers before it reads. */
  answer(error, value) {
    const { scheduler } = this.#connection;
    const arrive = () =>
      this.end(scheduler.nowMs < this.deadlineMs ? error : new errors.TimeoutError(), value);
    this.#connection.send('back', arrive, this);
  }

  end(error, value) {
    clearTimeout(this.#timer);
    this.#connection.calls.delete(this);
    if (error) this.#reject(error);
    else this.#resolve(value);
  }
}

class Queue {
  #items = [];
  #wake;
  #isStopped = false;

  push(item) {
    this.#items.push(item);
    this.#wake?.();
  }

  stop() {
    this.#isStopped = true;
    this.onStop?.();
    this.#wake?.();
  }

  async *[Symbol.asyncIterator]() {
    while (!this.#isStopped) {
      if (this.#items.length > 0) yield this.#items.shift();
      else await new Promise((resolve) => (this.#wake = resolve));
    }
  }
}
