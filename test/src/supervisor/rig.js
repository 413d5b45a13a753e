import { RequestReader } from '#dist/src/supervisor/http/request-reader.js';
import { FIRST_STATE, step } from '#dist/src/supervisor/step.js';

export function requestOf(line, body = '') {
  const reader = new RequestReader();
  reader.add(Buffer.from(`${line} HTTP/1.1\r\nContent-Length: ${body.length}\r\n\r\n${body}`));
  return reader.first;
}

export const restored = (reason, fields) => ({
  ...{ type: 'restored', generation: { token: reason, counter: 1 }, reason, cancelTurn: reason === 'fork' },
  ...{ asleepMs: 0, isDisconnected: false, ...fields },
});

/** A supervisor with the test as both its host and its agent. */
export class Rig {
  state = FIRST_STATE;
  nowMs = 0;
  outputs = [];
  #connections = 0;

  take(input) {
    const { state, outputs } = step(this.state, input, this.nowMs);
    this.state = state;
    this.outputs.push(...outputs);
    return outputs;
  }

  /** Makes a call on a new connection. Returns a function that gives its status or error code, once it has one. */
  call(line, body) {
    const connection = ++this.#connections;
    this.take({ type: 'request', connection, request: requestOf(line, body), isGone: false, wallMs: 0 });
    return () => {
      const response = this.outputs.find(
        (output) => output.do === 'respond' && output.connection === connection,
      );
      return response?.status >= 400 ? JSON.parse(response.json).code : response?.status;
    };
  }

  answerAll(result) {
    this.take({ type: 'answers', answers: this.state.calls.map(({ ref }) => ({ ref, result })) });
  }

  pass(ms) {
    this.nowMs += ms;
    this.take({ type: 'alarm', hasOtherWork: false });
  }

  count(what) {
    return this.outputs.filter((output) => output.do === what).length;
  }
}
