// A guest's tunnels, on a state that is JSON. It has one program: `note ID` prints what the guest remembers, and is
// then remembered like a message. Every other call fails.
import { KIND } from '#dist/hosts/guest/channel/envelopes.js';
import { decodeFields, encodeFields } from '#dist/schemas/tunnel/fields.js';
import { decodePacket, encodeFrame, encodePacket, FRAME } from '#dist/schemas/tunnel/packets.js';

export class ModelExecs {
  constructor(state, send, outside) {
    Object.assign(this, { state, send, outside });
  }

  get steps() {
    const running = Object.entries(this.state.execs).filter(([, { hasEnded }]) => !hasEnded);
    return running.map(
      ([key, exec]) =>
        () =>
          this.#end(key, exec),
    );
  }

  take(kind, key, payload) {
    const { execs } = this.state;
    if (kind === KIND.keep) {
      const kept = payload.toString('hex').match(/.{16}/g) ?? [];
      for (const other of Object.keys(execs)) if (!kept.includes(other)) delete execs[other];
    } else if (kind === KIND.drop) delete execs[key];
    else if (kind === KIND.start)
      this.#sendFrames(key, (execs[key] ??= { ack: 0, frames: [], note: '', hasEnded: true }));
    else if (kind !== KIND.note && kind !== KIND.packet) return;
    else if (!execs[key]) this.send(KIND.drop, undefined, key);
    else if (kind === KIND.note) this.send(kind, Buffer.from(execs[key].note), key);
    else this.#takePacket(key, execs[key], decodePacket(payload));
  }

  #takePacket(key, exec, { first, frames }) {
    for (const { stream, type, payload } of first > exec.ack ? [] : frames.slice(exec.ack - first)) {
      exec.ack++;
      if (type === FRAME.note) exec.note = payload.toString();
      if (type === FRAME.more) exec.longStream = stream;
      if (type !== FRAME.open) continue;
      const [program, id] =
        (stream === exec.longStream ? undefined : decodeFields(payload).arg?.map(String)) ?? [];
      if (program === 'note') {
        Object.assign(exec, { id, stream, stdout: btoa(JSON.stringify(this.state.seen)), hasEnded: false });
        this.outside.tell?.('execBegan', exec);
      } else
        addFrame(exec, stream, FRAME.close, encodeFields({ error: 'ENOSYS', about: 'request', name: 'op' }));
    }
    this.#sendFrames(key, exec);
  }

  #end(key, exec) {
    exec.hasEnded = true;
    this.state.seen.push(exec.id);
    this.outside.tell?.('acted', exec);
    this.outside.tell?.('execEnded', exec);
    addFrame(exec, exec.stream, FRAME.data, Buffer.from(exec.stdout, 'base64'));
    addFrame(exec, exec.stream, FRAME.close, encodeFields({ code: 0 }));
    this.#sendFrames(key, exec);
  }

  /** It sends every frame each time. The other end skips those that it has had. */
  #sendFrames(key, { ack, frames }) {
    const packet = encodePacket(
      { flags: 0, ack, first: 0 },
      frames.map((frame) => Buffer.from(frame, 'base64')),
    );
    this.send(KIND.packet, packet, key);
  }
}

function addFrame({ frames }, stream, type, payload) {
  frames.push(encodeFrame(stream, type, payload).toString('base64'));
}
