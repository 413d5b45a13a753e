// An agent that speaks the HTTP of docs/guest.md, and whose state is JSON. It remembers each message, and answers with
// all that it remembers. For "pay" it first performs an effect, and with "hang" it never ends.
// "say N" publishes N bytes on the outbox, "pad N" adds N spaces to its answer, and "fail…" fails for good.
// "nest N" gives an effect a result of N levels.
// "timer DELAY" and "every PERIOD" set a timer that is named after the message, and "stop KEY" deletes one.
// "wait KEY [MS]" waits for a signal.

const request = (line, body = '', id = '_') =>
  `${line} HTTP/1.1\r\nTorpor-Id: ${id}\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
const NEXT = request('GET /next');

/** Removes the caller's first response, if all of it has come. */
function takeResponse(caller) {
  const headEnd = caller?.unread.indexOf('\r\n\r\n') ?? -1;
  if (headEnd === -1) return undefined;
  const head = caller.unread.slice(0, headEnd);
  const end = headEnd + 4 + Number(/Content-Length: (\d+)/.exec(head)?.[1] ?? 0);
  if (caller.unread.length < end) return undefined;
  const body = caller.unread.slice(headEnd + 4, end);
  caller.unread = caller.unread.slice(end);
  return { status: Number(head.slice(9, 12)), id: /Torpor-Id: (.*)/.exec(head)?.[1], body };
}

export class ModelAgent {
  /** `state.agent` has the numbers of its connections, `state.turn` its message, and `state.request` its open call. */
  constructor(state, relay, outside) {
    Object.assign(this, { state, relay, outside });
  }

  /** A step takes time. Reading what the supervisor has sent takes none. */
  get steps() {
    const { turn, request: call } = this.state;
    return turn && turn.next !== 'hang' && !call ? [() => this.#step()] : [];
  }

  /** A VM without a command has the agent too, as if an exec had started it. */
  launch() {
    if (this.state.agent) return;
    const [notices, acks, calls, messages] = ['GET /lifecycle HTTP/1.0\r\n\r\n', '', '', NEXT].map((text) =>
      this.relay.open(text),
    );
    this.state.agent = { notices, acks, calls, messages };
  }

  /** What it remembers is on its disk. */
  kill() {
    for (const id of Object.values(this.state.agent ?? {})) this.relay.close(id);
    Object.assign(this.state, { agent: null, turn: null, request: null });
  }

  read() {
    const { state } = this;
    this.launch();
    const notices = this.#caller('notices').unread.match(/^\{.*/gm) ?? [];
    this.#caller('notices').unread = this.#caller('acks').unread = '';
    for (const { type, id, ack } of notices.map((line) => JSON.parse(line))) {
      if (ack) this.#send('acks', request(`POST /ack/${ack}`));
      if (type === 'cancel' && id === state.turn?.id) this.#stop();
    }
    const answer = takeResponse(this.#caller('calls'));
    if (answer) this.#takeAnswer(answer);
    for (let response; (response = takeResponse(this.#caller('messages')));)
      if (response.id)
        state.turn = { key: this.relay.supervisorState.turn?.key, id: response.id, next: response.body };
  }

  #caller(name) {
    return this.state.relay.callers[this.state.agent[name]];
  }

  #send(name, text) {
    this.#caller(name).kept += text;
  }

  #stop() {
    const { state, relay } = this;
    if (state.request) {
      relay.close(state.agent.calls);
      [state.agent.calls, state.request] = [relay.open(''), null];
    }
    this.#finish('fail', 'It was cancelled.');
  }

  #finish(how, body) {
    this.#send('messages', request(`POST /${how}/${this.state.turn.id}?retry=false`, body) + NEXT);
    this.state.turn = null;
  }

  #takeAnswer({ status, body }) {
    const { turn, request: operation } = this.state;
    const result = body ? JSON.parse(body) : undefined;
    this.state.request = null;
    if (status >= 400 && result.code !== 'interrupted') return this.#finish('fail', result.message);
    if (status >= 400) return void (operation.op === 'effectDone' && (turn.next = 'release'));
    turn.found = result;
    this.outside.tell?.('answered', { turn, operation, result });
    if (operation.op === 'effectRelease') turn.next = 'pay';
    else turn.next = operation.op === 'effectBegin' && result.state !== 'done' ? 'perform' : 'count';
  }

  #step() {
    const { state, outside } = this;
    const { turn } = state;
    const [word, count, waitMs] = turn.next.split(' ');
    const effect = `/effects/${encodeURIComponent(`${turn.id}/charge`)}`;
    const ask = (operation, line, body) => {
      state.request = operation;
      this.#send('calls', request(line, body, turn.id));
    };
    outside.tell?.('acted', turn);
    if (turn.next === 'pay') return ask({ op: 'effectBegin' }, `POST ${effect}`);
    // A payment needs the network, which the supervisor takes away while an effect is stale.
    if (turn.next === 'release' || (turn.next === 'perform' && !state.relay.isRouteOpen))
      return ask({ op: 'effectRelease' }, `DELETE ${effect}`);
    if (turn.next === 'perform') {
      const { idempotencyKey } = turn.found;
      if (turn.found.state === 'new' || !outside.charges.includes(idempotencyKey))
        outside.charges.push(idempotencyKey);
      return ask({ op: 'effectDone' }, `PUT ${effect}`);
    }
    if (word === 'nest')
      return ask({ op: 'effectDone' }, `PUT ${effect}`, '['.repeat(count) + ']'.repeat(count));
    if (word === 'timer') return ask({ op: 'timerSet' }, `PUT /timers/${turn.id}?in=${count ?? '3s'}`);
    if (word === 'every') return ask({ op: 'timerSet' }, `PUT /timers/${turn.id}?every=${count}`);
    if (word === 'stop') return ask({ op: 'timerDelete' }, `DELETE /timers/${count}`);
    if (word === 'wait')
      return ask(
        { op: 'wait', key: count },
        `POST /wait/${turn.id}?key=${encodeURIComponent(count)}&timeout=${waitMs ? `${waitMs}ms` : 'never'}`,
      );
    if (word === 'say') return ask({ op: 'outbox' }, 'POST /outbox', turn.id.padEnd(count));
    if (word === 'fail') return this.#finish('fail', 'as asked');
    state.seen.push(turn.id);
    this.#finish('reply', JSON.stringify(state.seen) + ' '.repeat(word === 'pad' ? count : 0));
  }
}
