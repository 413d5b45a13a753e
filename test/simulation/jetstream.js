// As much of JetStream as a host uses, in memory.
import { JetStreamApiError } from '@nats-io/jetstream';

const [EPOCH_US, DEDUPE_MS] = [Date.UTC(2030, 0) * 1000, 120_000];

const refusal = (code) => new JetStreamApiError({ code: 400, err_code: code, description: `error ${code}` });

const patterns = new Map();
export function matches(filter, subject) {
  if (!/[*>]/.test(filter)) return filter === subject;
  if (!patterns.has(filter))
    patterns.set(
      filter,
      new RegExp(`^${filter.replace(/[.$]/g, '\\$&').replaceAll('*', '[^.]+').replace('>', '.+')}$`),
    );
  return patterns.get(filter).test(subject);
}

export class JetStream {
  streams = new Map();
  /** Are told of each message that is stored or deleted. */
  watchers = [];
  #bySubject = new Map();

  constructor(scheduler) {
    this.scheduler = scheduler;
  }

  add(config) {
    if (!this.streams.has(config.name)) this.streams.set(config.name, new Stream(this, config));
  }

  publish(subject, data = new Uint8Array(), options = {}) {
    if (!this.#bySubject.has(subject))
      this.#bySubject.set(
        subject,
        [...this.streams.values()].find(({ config }) =>
          config.subjects.some((filter) => matches(filter, subject)),
        ),
      );
    return this.#bySubject.get(subject).append(subject, data, options);
  }
}

class Stream {
  /** In the order of their sequences. */
  messages = new Map();
  consumers = new Map();
  lastSeq = 0;
  #latest = new Map();
  #ids = new Map();
  #timeUs = 0;

  constructor(server, config) {
    this.server = server;
    this.config = config;
  }

  append(subject, data, { msgID, headers = [], expect }) {
    const { nowMs } = this.server.scheduler;
    const first = this.#ids.get(msgID);
    if (first && nowMs - first.atMs < DEDUPE_MS) return { seq: first.seq, duplicate: true };
    const latest = this.get({ last_by_subj: subject });
    if (![undefined, latest?.seq ?? 0].includes(expect?.lastSubjectSequence)) throw refusal(10071);
    if (latest && this.config.max_msgs_per_subject === 1) this.messages.delete(latest.seq);
    const timeUs = (this.#timeUs = Math.max(this.#timeUs + 1, EPOCH_US + Math.floor(nowMs * 1000)));
    const timestamp = `${new Date(timeUs / 1000).toISOString().slice(0, 19)}.${String(timeUs % 1e6).padStart(6, '0')}Z`;
    const message = { subject, data, header: [...headers], seq: ++this.lastSeq, timeUs, timestamp };
    this.messages.set(message.seq, message);
    this.#latest.set(subject, message.seq);
    if (msgID) this.#ids.set(msgID, { seq: message.seq, atMs: nowMs });
    for (const watcher of this.server.watchers) watcher.stored?.(message);
    for (const consumer of this.consumers.values()) consumer.pump();
    return { seq: message.seq };
  }

  get({ seq, last_by_subj: last, next_by_subj: next }) {
    if (last !== undefined) {
      const latest = this.messages.get(this.#latest.get(last));
      if (latest || !this.#latest.has(last)) return latest ?? null;
      return [...this.messages.values()].findLast(({ subject }) => subject === last) ?? null;
    }
    if (next === undefined) return this.messages.get(seq) ?? null;
    for (const message of this.messages.values())
      if (message.seq >= seq && matches(next, message.subject)) return message;
    return null;
  }

  delete(seq) {
    const message = this.messages.get(seq);
    if (!message) throw refusal(10043);
    this.messages.delete(seq);
    for (const watcher of this.server.watchers) watcher.deleted?.(message);
  }

  info(filter) {
    const subjects =
      filter &&
      [...this.messages.values()]
        .filter(({ subject }) => matches(filter, subject))
        .map(({ subject }) => [subject, 1]);
    const [firstSeq = this.lastSeq + 1] = this.messages.keys();
    const state = {
      messages: this.messages.size,
      first_seq: firstSeq,
      last_seq: this.lastSeq,
      subjects: Object.fromEntries(subjects ?? []),
    };
    return { config: this.config, state };
  }

  addConsumer(config) {
    if (!this.consumers.has(config.durable_name))
      this.consumers.set(config.durable_name, new Consumer(this, config));
  }

  consumer(name) {
    if (!this.consumers.has(name)) throw refusal(10014);
    return this.consumers.get(name);
  }
}

class Consumer {
  deliveredSeq = 0;
  /** Each takes a message. */
  pullers = new Set();
  #due = new Set();
  /** The timer after which each comes again. */
  #pending = new Map();

  constructor(stream, config) {
    this.stream = stream;
    this.config = config;
  }

  pump() {
    const { scheduler } = this.stream.server;
    while (this.pullers.size > 0) {
      const hasRoom = this.config.max_ack_pending === -1 || this.#pending.size < this.config.max_ack_pending;
      const [seq = hasRoom && this.deliveredSeq < this.stream.lastSeq ? ++this.deliveredSeq : undefined] =
        this.#due;
      if (seq === undefined) return;
      this.#due.delete(seq);
      const message = this.stream.messages.get(seq);
      if (!message) {
        this.#pending.delete(seq);
        continue;
      }
      this.#again(seq, this.config.ack_wait / 1e6);
      scheduler.pick([...this.pullers])(message);
    }
  }

  ack(seq) {
    clearTimeout(this.#pending.get(seq));
    this.#pending.delete(seq);
    this.#due.delete(seq);
    if (this.stream.config.retention === 'workqueue') this.stream.messages.delete(seq);
    this.pump();
  }

  nak(seq, delayMs) {
    if (this.#pending.has(seq)) this.#again(seq, delayMs);
  }

  #again(seq, delayMs) {
    const { scheduler } = this.stream.server;
    const comeDue = () => {
      this.#due.add(seq);
      this.pump();
    };
    clearTimeout(this.#pending.get(seq));
    this.#pending.set(seq, scheduler.after(delayMs, comeDue, scheduler.world));
  }
}
