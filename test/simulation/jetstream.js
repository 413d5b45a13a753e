// As much of JetStream as a host uses, in memory.
import { JetStreamApiError } from '@nats-io/jetstream';
import { EPOCH_MS } from './scheduler.js';

const EPOCH_US = EPOCH_MS * 1000;
const DEDUPE_MS = 120_000;

const refusal = (code) => new JetStreamApiError({ code: 400, err_code: code, description: `error ${code}` });

const hasWildcard = (filter) => filter.includes('*') || filter.endsWith('>');

class StoredMessage {
  #json;
  #timestamp;

  /** `sender` is the connection that it came on. */
  constructor(subject, data, headers, seq, timeUs, sender) {
    this.subject = subject;
    this.data = data;
    this.header = [...headers];
    this.seq = seq;
    this.timeUs = timeUs;
    this.sender = sender;
  }

  get timestamp() {
    const { timeUs } = this;
    return (this.#timestamp ??= `${new Date(timeUs / 1000).toISOString().slice(0, 19)}.${String(timeUs % 1e6).padStart(6, '0')}Z`);
  }

  /** The parsed body, which all the checkers share. */
  get json() {
    return (this.#json ??= JSON.parse(this.data.toString()));
  }

  headerValue(name) {
    return this.header.find((each) => each[0] === name)?.[1][0];
  }
}

export class JetStream {
  streams = new Map();
  /** Observers of each message that is stored or deleted. */
  watchers = [];
  #bySubject = new Map();
  #patterns = new Map();

  constructor(scheduler) {
    this.scheduler = scheduler;
  }

  add(config) {
    if (!this.streams.has(config.name)) this.streams.set(config.name, new Stream(this, config));
  }

  publish(subject, data, options = {}, sender = undefined) {
    if (!this.#bySubject.has(subject)) {
      for (const stream of this.streams.values())
        if (stream.subjects.test(subject)) this.#bySubject.set(subject, stream);
    }
    return this.#bySubject.get(subject).append(subject, data, options, sender);
  }

  /** Returns a function that tests a message's subject against the filter. */
  matcher(filter) {
    if (!hasWildcard(filter)) return ({ subject }) => subject === filter;
    if (!this.#patterns.has(filter)) this.#patterns.set(filter, patternOf([filter]));
    const pattern = this.#patterns.get(filter);
    return ({ subject }) => pattern.test(subject);
  }
}

function patternOf(filters) {
  const each = filters.map((filter) =>
    filter.replace(/[.$]/g, '\\$&').replaceAll('*', '[^.]+').replace('>', '.+'),
  );
  return new RegExp(`^(${each.join('|')})$`);
}

class Stream {
  /** The messages by sequence, in order. */
  messages = new Map();
  consumers = new Map();
  lastSeq = 0;
  #latest = new Map();
  #ids = new Map();
  #timeUs = 0;

  constructor(server, config) {
    this.server = server;
    this.config = config;
    this.subjects = patternOf(config.subjects);
  }

  append(subject, data, { msgID, headers = [], expect }, sender) {
    const { nowMs } = this.server.scheduler;
    const first = this.#ids.get(msgID);
    if (first && nowMs - first.atMs < DEDUPE_MS) return { seq: first.seq, duplicate: true };
    const latest = this.get({ last_by_subj: subject });
    if (![undefined, latest?.seq ?? 0].includes(expect?.lastSubjectSequence)) throw refusal(10071);
    if (latest && this.config.max_msgs_per_subject === 1) this.messages.delete(latest.seq);
    const timeUs = (this.#timeUs = Math.max(this.#timeUs + 1, EPOCH_US + Math.floor(nowMs * 1000)));
    const message = new StoredMessage(subject, data, headers, ++this.lastSeq, timeUs, sender);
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
      if (latest || !(this.#latest.has(last) || hasWildcard(last))) return latest ?? null;
      return [...this.messages.values()].findLast(this.server.matcher(last)) ?? null;
    }
    if (next === undefined) return this.messages.get(seq) ?? null;
    const matches = this.server.matcher(next);
    for (const message of this.messages.values()) if (message.seq >= seq && matches(message)) return message;
    return null;
  }

  delete(seq) {
    const message = this.messages.get(seq);
    if (!message) throw refusal(10043);
    this.messages.delete(seq);
    for (const watcher of this.server.watchers) watcher.deleted?.(message);
  }

  purge({ filter, seq }) {
    for (const message of [...this.messages.values()].filter(this.server.matcher(filter)))
      if (message.seq < seq) this.delete(message.seq);
  }

  info(filter) {
    const subjects =
      filter &&
      [...this.messages.values()].filter(this.server.matcher(filter)).map(({ subject }) => [subject, 1]);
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
  /** The callbacks that take this consumer's messages. */
  pullers = new Set();
  #due = new Set();
  /** For each unacknowledged message, the timer that delivers it again. */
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
    this.#pending.set(seq, scheduler.after(delayMs, comeDue, scheduler.server));
  }
}
