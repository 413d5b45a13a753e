// What hosts/guest/init/agent/ does, on a state that is JSON. Bytes are Latin-1 text.
import {
  decodeRecord,
  encodeRecord,
  EVENTS,
  ORDERS,
  RECORD_HEADER_BYTES,
  SLOT,
} from '#dist/schemas/guest/relay.js';
import { decodeFields } from '#dist/schemas/tunnel/fields.js';

export const FRESH_RELAY = {
  slots: {},
  /** By number. The worker has heard of the first `told` bytes that each has `kept`, or if that is null, not of it at all. */
  callers: {},
  lastCaller: 0,
  staged: '',
  nowMs: 1,
  alarmAtMs: 0,
  isRouteOpen: true,
};

export class ModelRelay {
  token;
  isFrozen = true;
  #isMuted = true;
  #input = Buffer.alloc(0);
  #orders = [];
  #events = [];
  #startMs;
  #wakesAtMs = Infinity;

  /** `machine` has `after(ms, run)`, `launch()`, `kill()`, `letAgentRead()` and `committed()`. */
  constructor(state, machine) {
    Object.assign(this, { state, machine });
    this.#startMs = performance.now() - state.nowMs;
  }

  /** For the checkers. No real agent sees it. */
  get supervisorState() {
    return JSON.parse(this.state.slots[SLOT.state]);
  }

  /** For the agent: makes a connection, and returns its number. */
  open(text) {
    this.state.callers[++this.state.lastCaller] = { kept: text, told: null, unread: '', end: null };
    return this.state.lastCaller;
  }

  close(id) {
    if (this.state.callers[id]) this.state.callers[id].end ??= 'untold';
  }

  /** A new worker has connected. */
  reset() {
    [this.#input, this.#orders, this.#events, this.#isMuted] = [Buffer.alloc(0), [], [], true];
  }

  take(data) {
    this.#input = Buffer.concat([this.#input, data]);
    for (let order; (order = decodeRecord(ORDERS, this.#input));) {
      this.#input = this.#input.subarray(RECORD_HEADER_BYTES + order.bytes.length);
      this.#orders.push(order);
      if (order.kind !== 'commit') continue;
      for (const each of this.#orders.splice(0)) this.#carryOut(each);
      if (!this.isFrozen) this.machine.letAgentRead();
      this.machine.committed();
    }
  }

  takeEvents() {
    this.state.nowMs = Math.round(performance.now() - this.#startMs);
    if (!this.#isMuted) this.#report();
    if (this.#events.length === 0) return Buffer.alloc(0);
    const events = [{ kind: 'time', value: this.state.nowMs }, ...this.#events.splice(0)];
    return Buffer.concat(events.flatMap((event) => encodeRecord(EVENTS, event)));
  }

  #report() {
    const { state } = this;
    for (const [id, caller] of Object.entries(state.callers)) this.#reportCaller(Number(id), caller);
    if (state.alarmAtMs === 0) return;
    if (state.alarmAtMs <= state.nowMs) {
      state.alarmAtMs = 0;
      this.#events.push({ kind: 'alarm' });
    } else if (state.alarmAtMs < this.#wakesAtMs) {
      this.#wakesAtMs = state.alarmAtMs;
      this.machine.after(state.alarmAtMs - state.nowMs, () => (this.#wakesAtMs = Infinity));
    }
  }

  #reportCaller(id, caller) {
    if (caller.told === null) this.#events.push({ kind: 'opened', id });
    const news = caller.kept.slice(caller.told ?? 0);
    if (news) this.#events.push({ kind: 'data', id, bytes: Buffer.from(news, 'latin1') });
    if (caller.end === 'untold') this.#events.push({ kind: 'ended', id });
    caller.told = caller.kept.length;
    caller.end &&= 'told';
  }

  #recall() {
    const { slots, callers } = this.state;
    for (const [id, text] of Object.entries(slots))
      this.#events.push({ kind: 'kept', id: Number(id), bytes: Buffer.from(text) });
    this.state.staged = '';
    for (const [id, caller] of Object.entries(callers))
      this.#reportCaller(Number(id), Object.assign(caller, { told: null, end: caller.end && 'untold' }));
  }

  #carryOut({ kind, id, value, bytes }) {
    const { state, machine } = this;
    const caller = state.callers[id];
    if (kind === 'commit' && id !== 0) this.#events.push({ kind: 'done', id });
    else if (kind === 'recall') this.#recall();
    else if (kind === 'keep') state.slots[id] = bytes.toString();
    else if (kind === 'alarm') state.alarmAtMs = value;
    else if (kind === 'write' || kind === 'writeUrgent') caller.unread += bytes.toString('latin1');
    else if (kind === 'take')
      Object.assign(caller, { kept: caller.kept.slice(value), told: caller.told - value });
    else if (kind === 'close') delete state.callers[id];
    else if (kind === 'stage') state.staged += bytes.toString('latin1');
    else if (kind === 'writeStaged') [caller.unread, state.staged] = [caller.unread + state.staged, ''];
    else if (kind === 'unstage') state.staged = '';
    else if (kind === 'launch' || kind === 'kill') machine[kind]();
    else if (kind === 'announce') this.token = String(decodeFields(bytes).token[0]);
    else if (kind === 'setRoute') state.isRouteOpen = value > 0;
    else if (kind === 'thaw') [this.#isMuted, this.isFrozen] = [false, this.isFrozen && value === 0];
    else if (kind === 'freeze') {
      if (!this.isFrozen) machine.letAgentRead();
      this.#report();
      this.#isMuted = this.isFrozen = true;
    }
  }
}
