// A guest whose whole state is JSON, for the simulation and the tests that need many machines. It speaks the real
// channel, so the worker runs its real supervisor against it. Only PID 1 and the agent are models.
import { Duplex } from 'node:stream';
import { encodeEnvelope, KIND, MAX_CONTENT_BYTES } from '#dist/hosts/guest/channel/envelopes.js';
import { ModelAgent } from './model/agent.js';
import { ModelExecs } from './model/execs.js';
import { FRESH_RELAY, ModelRelay } from './model/relay.js';

export const MODEL_PLATFORM = {
  driver: 'model',
  version: '1',
  accelerator: 'none',
  devices: 'none',
  cpu: 'none',
  cpuFeatures: [],
};
export const FRESH = { seen: [], agent: null, turn: null, request: null, execs: {}, relay: FRESH_RELAY };

export class ModelGuest {
  #isStepping = false;
  #relay;
  #agent;
  #execs;
  #toHost = () => undefined;

  /**
   * `outside` has `later(run)` for one step of the agent, `after(ms, run)`, `toGuest(run)`, and the `charges` of a
   * payment service. Its optional `tell(what, details)` hears what the agent and the execs do.
   */
  constructor(state, outside) {
    this.state = JSON.parse(JSON.stringify(state));
    this.outside = outside;
    this.#relay = new ModelRelay(this.state.relay, {
      after: (ms, run) => outside.after(ms, () => this.#act(run)),
      launch: () => this.#agent.launch(),
      kill: () => this.#agent.kill(),
      letAgentRead: () => this.#agent.read(),
      committed: () => this.#tellOfWait(),
    });
    this.#agent = new ModelAgent(this.state, this.#relay, outside);
    this.#execs = new ModelExecs(this.state, (...envelope) => this.#send(...envelope), outside);
  }

  /** Of its latest announcement. A restored guest has had none. */
  get token() {
    return this.#relay.token;
  }

  /** Returns the worker's end of the channel. What an earlier worker has sent by now still arrives. */
  connect(toHost) {
    const socket = new Duplex({
      read: () => undefined,
      writev: (chunks, done) => {
        const data = Buffer.concat(chunks.map(({ chunk }) => chunk));
        if (this.#toHost === push) this.outside.toGuest(() => this.#act(() => this.#receive(data)));
        done();
      },
    });
    const push = (data) => toHost(() => socket.push(data));
    this.#toHost = push;
    return socket;
  }

  /** Each write of a worker's has whole envelopes. */
  #receive(data) {
    for (let at = 0; at < data.length;) {
      if (data[at] === 0) return;
      const [kind, key] = [data[at], data.toString('hex', at + 4, at + 12)];
      const payload = data.subarray(at + 12, at + 12 + data.readUIntLE(at + 1, 3));
      at += payload.length + 13;
      if (kind === KIND.supervisor) this.#relay.take(payload);
      else if (kind !== KIND.hello) this.#execs.take(kind, key, payload);
      else {
        this.#relay.reset();
        this.#send(kind, payload);
      }
    }
  }

  #tellOfWait() {
    if (this.state.request?.op !== 'wait') return;
    const { turn, calls } = this.#relay.supervisorState;
    for (const { operation } of calls)
      if (operation.op === 'wait')
        this.outside.tell?.('waiting', { id: turn.id, untilMs: operation.untilMs });
  }

  #send(kind, payload, key) {
    this.#toHost(Buffer.concat(encodeEnvelope(kind, payload, key)));
  }

  /** The next step of the agent, and of each exec that runs. */
  get #steps() {
    return this.#relay.isFrozen ? [] : [...this.#agent.steps, ...this.#execs.steps];
  }

  #act(work) {
    work();
    const events = this.#relay.takeEvents();
    for (let at = 0; at < events.length; at += MAX_CONTENT_BYTES)
      this.#send(KIND.supervisor, events.subarray(at, at + MAX_CONTENT_BYTES));
    if (this.#isStepping || this.#steps.length === 0) return;
    this.#isStepping = true;
    this.outside.later(() => {
      this.#isStepping = false;
      this.#act(() => this.#steps[0]?.());
    });
  }
}
