// A supervisor and its agent whose whole state is JSON, for the simulation and the test of scale. The agent remembers
// each message. For "pay" it first performs an effect, for "timer" it sets one, and with "hang" it never ends.
// "say N" publishes N bytes on the outbox, "pad N" adds N spaces to its answer, and "fail…" fails for good.
import { EventEmitter } from 'node:events';

export const FRESH = { seen: [], turn: null, refs: 0, request: null };

export class ModelGuest {
  /** Of its latest announcement. A restored guest has had none. */
  token;
  #isFrozen = true;
  #isStepping = false;
  #socket;
  /** The calls that wait for something to change. */
  #waiting = new Map();

  /** `outside` has `later(run)` for one step of the agent, `toGuest(run)`, `toHost(run)`, and the `charges` of a payment service. */
  constructor(state, outside) {
    this.state = structuredClone(state);
    this.outside = outside;
  }

  connect() {
    const socket = new EventEmitter();
    socket.write = (line) => line.length > 1 && this.outside.toGuest(() => this.#receive(JSON.parse(line)));
    socket.destroy = () => socket.removeAllListeners();
    this.#waiting.clear();
    return (this.#socket = socket);
  }

  #receive({ id, method, params }) {
    const answer = (result) => {
      const [socket, frame] = [this.#socket, Buffer.from(`${JSON.stringify({ id, result })}\n`)];
      this.outside.toHost(() => socket.emit('data', frame));
      return true;
    };
    const { state } = this;
    if (method === 'freeze') {
      this.#isFrozen = true;
      this.#waiting.clear();
      return answer({ ...this.#report(Infinity), isResuming: false });
    }
    // It runs no programs. Null says that the command never started.
    if (method === 'exec') return answer(null);
    if (method === 'announce') this.#announce(params);
    if (method === 'thaw') this.#isFrozen = false;
    if (method === 'cancel' && state.turn?.key === params.key) state.turn = state.request = null;
    if (method === 'answer')
      for (const { ref, result, error } of params.answers)
        if (ref === state.request?.ref) this.#take(result, error);
    if (method === 'deliver') {
      if (state.turn?.key === params.key) state.turn.isCaught = false;
      else [state.turn, state.request] = [{ key: params.key, id: params.id, next: atob(params.body) }, null];
      this.#waiting.set(method, () => state.turn?.outcome && answer(state.turn.outcome));
    } else if (method === 'poll') {
      this.#waiting.set(method, () => {
        const report = this.#report(params.afterRef);
        return (
          (report.requests.length > 0 || report.status.caughtTurn !== params.seen.caughtTurn) &&
          answer(report)
        );
      });
    } else {
      answer({});
    }
    this.#changed();
  }

  #announce({ generation, reason, cancelTurn }) {
    const { state } = this;
    this.token = generation.token;
    if (cancelTurn) state.turn = state.request = null;
    if (state.turn) state.turn.isCaught = true;
    // As the real one, which has no network until it has given the effect up.
    if (reason !== 'wake' && state.turn?.next === 'perform') state.turn.next = 'pay';
  }

  #take(result, error) {
    const { turn, request } = this.state;
    this.state.request = null;
    turn.found = result;
    if (error) turn.outcome = { kind: 'failure', code: 'agent_failed', message: error.message, retry: false };
    turn.next = request.operation.op === 'effectBegin' && result.state !== 'done' ? 'perform' : 'count';
  }

  #report(afterRef) {
    const { turn, request } = this.state;
    const caughtTurn = turn?.isCaught && !turn.outcome ? turn.key : null;
    return {
      status: { held: false, sleepAsked: false, caughtTurn, withdrawn: 0 },
      open: request ? [request.ref] : [],
      requests: request?.ref > afterRef ? [request] : [],
      log: { from: 0, end: 0, text: '' },
    };
  }

  get #hasWork() {
    const { turn, request } = this.state;
    return !this.#isFrozen && turn && !turn.outcome && turn.next !== 'hang' && !request;
  }

  #changed() {
    for (const [method, isAnswered] of this.#waiting) if (isAnswered()) this.#waiting.delete(method);
    if (this.#isStepping || !this.#hasWork) return;
    this.#isStepping = true;
    this.outside.later(() => {
      this.#isStepping = false;
      if (this.#hasWork) this.#step();
      this.#changed();
    });
  }

  #step() {
    const { state, outside } = this;
    const { turn } = state;
    const effect = { key: `${turn.id}/charge`, scope: 'vm' };
    const ask = (operation, of = turn.key) => (state.request = { ref: ++state.refs, turn: of, operation });
    outside.acted?.(this);
    if (turn.next === 'pay') return ask({ op: 'effectBegin', ...effect });
    if (turn.next === 'timer')
      return ask({ op: 'timerSet', key: turn.id, index: 0, schedule: { in: '3s' }, body: '' });
    if (turn.next === 'perform') {
      const { idempotencyKey } = turn.found;
      if (turn.found.state === 'new' || !outside.charges.includes(idempotencyKey))
        outside.charges.push(idempotencyKey);
      return ask({ op: 'effectDone', ...effect }, null);
    }
    const [word, count] = turn.next.split(' ');
    if (word === 'say') return ask({ op: 'outbox', index: 0, body: btoa(turn.id.padEnd(count)) });
    if (word === 'fail')
      return (turn.outcome = { kind: 'failure', code: 'agent_failed', message: 'as asked', retry: false });
    state.seen.push(turn.id);
    turn.outcome = {
      kind: 'reply',
      body: btoa(JSON.stringify(state.seen) + ' '.repeat(word === 'pad' ? count : 0)),
    };
  }
}
