// Indexes what the bus has stored so far, and calls the checkers' hooks for each new message.

const RECORDS = '$KV.torpor_vms.';
const SNAPSHOTS = '$KV.torpor_snapshots.';
const COMMAND = /^(vm|snapshot)\.[a-z]+$/;

/** One unbroken line of a VM's state. A new one begins when the VM is created, rolled back or promoted into. */
class Timeline {
  /** The messages and execs that have been answered in it, and whose changes no recovery has reported lost. */
  work = [];

  /** It starts from the snapshot `digest`, which holds `base`, and goes on with the messages after `afterSeq`. */
  constructor({ name, inbox, vm }, base) {
    Object.assign(this, { name, uid: vm.uid, digest: vm.local.digest, base, afterSeq: inbox.seq });
  }

  /** The ids that had their answers before the request was sent, and that `seen` lacks. */
  missingFrom(seen, request) {
    return this.work
      .filter(({ id, outcome }) => outcome.at < (request?.at ?? Infinity) && !seen.includes(id))
      .map(({ id }) => id);
  }
}

export class History {
  /** The latest record of each name. */
  records = new Map();
  /** Every message and command, as it was first stored, by `<name>.<id>`. */
  requests = new Map();
  /** The current timeline of each VM, by its uid. */
  timelines = new Map();
  /** The timeline of each generation, by its token. */
  timelinesByToken = new Map();
  #snapshots;
  #callHook;
  #inboxes = new Map();
  #writers = new Map();
  #committed = new Set();
  #named = new Set();
  /** Orders facts from different streams. */
  #count = 0;

  constructor(snapshots, callHook) {
    this.#snapshots = snapshots;
    this.#callHook = callHook;
  }

  /** The ids of the messages and execs that a snapshot remembers, oldest first. */
  seenIn(digest) {
    return this.#snapshots.get(digest).seen;
  }

  request(name, id) {
    return this.requests.get(`${name}.${id}`);
  }

  /** The messages to a name, in the order in which the bus first stored each id. */
  inbox(name) {
    return this.#inboxes.get(name) ?? [];
  }

  /**
   * Returns the messages that a timeline must have handled by `seq`, and those that the guest's memory `seen` has.
   * Refused messages are left out of both, as the guest may or may not have seen them.
   */
  messagesUpTo(timeline, seq, seen) {
    const counts = (request) => !request || (request.isMessage && !request.outcome?.error);
    const due = this.inbox(timeline.name).filter(
      (each) => each.seq > timeline.afterSeq && each.seq <= seq && counts(each),
    );
    const had = seen.filter(
      (id, index) => index < timeline.base.length || counts(this.request(timeline.name, id)),
    );
    return { due: [...timeline.base, ...due.map(({ id }) => id)], had };
  }

  /** Whether another host has written the VM's record since the sender did. */
  isFromLostHost({ subject, sender }) {
    return this.#writers.get(subject.split('.').at(isOutcome(subject) ? -2 : -1)) !== sender;
  }

  stored(message) {
    const { subject } = message;
    this.#count++;
    if (subject.startsWith(RECORDS)) this.#takeRecord(message);
    else if (subject.startsWith(SNAPSHOTS)) this.#takeSnapshot(message.json);
    else if (subject.startsWith('vm.inbox.')) this.#takeRequest(message, subject.split('.')[2], true);
    else if (COMMAND.test(subject))
      this.#takeRequest(message, message.json.vm ?? message.json.snapshot, false);
    else if (isOutcome(subject)) this.#takeOutcome(message);
    this.#callHook('stored', message);
  }

  /** The record of a name that never had a VM is removed. */
  deleted(message) {
    if (message.subject.startsWith(RECORDS)) this.records.delete(message.json.name);
    this.#callHook('deleted', message);
  }

  #takeRequest(message, name, isMessage) {
    const { subject, seq, timeUs } = message;
    const id = message.headerValue('Torpor-Id');
    if (this.request(name, id)) return;
    const body = isMessage ? message.data.toString() : message.json;
    const request = { name, id, subject, isMessage, body, seq, timeUs, at: this.#count, outcome: undefined };
    this.requests.set(`${name}.${id}`, request);
    if (isMessage) this.#inboxes.set(name, [...this.inbox(name), request]);
    this.#callHook('requested', request, message);
  }

  /** A fork's snapshot gets its name before it has its event. */
  #takeSnapshot(snapshot) {
    const request = [...this.requests.values()].find(
      ({ seq, name }) => name === snapshot.vm && seq === snapshot.takenBy.seq,
    );
    if (this.#named.has(snapshot.name)) return;
    this.#named.add(snapshot.name);
    this.#callHook('named', { ...snapshot, request, timeline: this.timelines.get(snapshot.uid) });
  }

  #takeOutcome(message) {
    const request = this.request(...message.subject.split('.').slice(-2));
    const { json, data, timeUs } = message;
    const error = request.isMessage ? message.headerValue('Torpor-Error') : json.error?.code;
    const outcome = {
      json,
      data,
      timeUs,
      error,
      at: this.#count,
      isFromLostHost: this.isFromLostHost(message),
    };
    if (request.outcome) return this.#callHook('answeredAgain', request);
    request.outcome = outcome;
    if (!error && (request.isMessage || request.subject === 'vm.exec')) {
      const token = request.isMessage ? message.headerValue('Torpor-Generation') : json.vm.generation.token;
      outcome.timeline = this.timelinesByToken.get(token);
      // The new owner may not know of that answer yet.
      if (!outcome.isFromLostHost) outcome.timeline.work.push(request);
    }
    this.#callHook('settled', request, outcome);
  }

  /** A record carries the events of its change, so these facts are known from the instant that they hold. */
  #takeRecord({ json: record, sender }) {
    const before = this.records.get(record.name);
    this.records.set(record.name, record);
    this.#writers.set(record.name, sender);
    for (const event of record.outbox.events) {
      if (!event.sequence || this.#committed.has(event.id)) continue;
      this.#committed.add(event.id);
      const { data } = event;
      const kind = event.type.replace('torpor.', '');
      const timelineBefore = this.timelines.get(data.uid);
      if (kind === 'vm.created' || (kind === 'vm.restored' && data.reason === 'rollback'))
        this.timelines.set(data.uid, new Timeline(record, this.seenIn(record.vm.local.digest)));
      const timeline = this.timelines.get(data.uid);
      if (kind === 'vm.restored') this.timelinesByToken.set(data.generation.token, timeline);
      const request = this.request(record.name, event.causationid);
      this.#callHook('changed', { kind, data, record, request, timeline, timelineBefore });
      if (kind === 'vm.restored' && data.reason === 'recover')
        timeline.work = timeline.work.filter(
          ({ id, isMessage }) => isMessage || this.seenIn(data.digest).includes(id),
        );
    }
    this.#callHook('recorded', record, before);
  }
}

export function isOutcome(subject) {
  return subject.startsWith('vm.reply.') || subject.startsWith('result.');
}
