import { Duplex } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { EnvelopeChannel } from '#dist/hosts/guest/channel/envelope-channel.js';
import { encodeEnvelope, KIND, MAX_CONTENT_BYTES } from '#dist/hosts/guest/channel/envelopes.js';
import {
  decodeRecord,
  encodeRecord,
  EVENTS,
  ORDERS,
  RECORD_HEADER_BYTES,
} from '#dist/schemas/guest/relay.js';

export const THAW = { timeMs: 0, agent: null, env: {}, memoryMib: 64 };
const KIND_NAMES = Object.fromEntries(Object.entries(KIND).map(([name, kind]) => [kind, name]));
export const ignore = () => undefined;

/** A connection whose guest end the test plays. */
export class FakeGuest {
  zeros = 0;
  isReading = true;
  /** What the worker has told it to keep, by slot. */
  slots = [];
  #unread = Buffer.alloc(0);
  #readOn = ignore;

  socket = new Duplex({
    read() {},
    write: (data, _encoding, done) => {
      this.#readOn = () => {
        this.#readOn = ignore;
        this.#unread = Buffer.concat([this.#unread, data]);
        done();
      };
      if (this.isReading) this.#readOn();
    },
  });

  readOn() {
    this.isReading = true;
    this.#readOn();
  }

  send(kind, payload, key) {
    this.socket.push(Buffer.concat(encodeEnvelope(kind, payload, key)));
  }

  /** Returns the envelopes that have come since the last call, and answers each `hello` and commit. */
  async take() {
    await setImmediate();
    if (this.#unread.length === 0) return [];
    const envelopes = [];
    for (; this.#unread[0] === 0; this.zeros++) this.#unread = this.#unread.subarray(1);
    while (this.#unread.length > 0) {
      const end = 12 + this.#unread.readUIntLE(1, 3);
      const [kind, key, payload] = [
        this.#unread[0],
        this.#unread.toString('hex', 4, 12),
        this.#unread.subarray(12, end),
      ];
      this.#unread = this.#unread.subarray(end + 1);
      if (kind === KIND.hello) this.send(kind, payload);
      if (kind !== KIND.supervisor) envelopes.push({ name: KIND_NAMES[kind], key, payload });
      else envelopes.push(...this.#takeOrders(payload));
    }
    return [...envelopes, ...(await this.take())];
  }

  /** Names only the orders that the tests look for. */
  *#takeOrders(payload) {
    for (let order, at = 0; (order = decodeRecord(ORDERS, payload.subarray(at)));) {
      const { kind, id, bytes } = order;
      at += RECORD_HEADER_BYTES + bytes.length;
      if (kind === 'keep') this.slots[id] = bytes;
      if (kind === 'commit' && id !== 0) this.sendEvent({ kind: 'done', id });
      if (['announce', 'thaw', 'freeze', 'describe'].includes(kind)) yield { name: kind };
    }
  }

  sendEvent(...events) {
    const bytes = Buffer.concat(events.flatMap((event) => encodeRecord(EVENTS, event)));
    for (let at = 0; at < bytes.length; at += MAX_CONTENT_BYTES)
      this.send(KIND.supervisor, bytes.subarray(at, at + MAX_CONTENT_BYTES));
  }

  async names() {
    return (await this.take()).map(({ name }) => name);
  }
}

export function connect(t, { host = {}, adopted } = {}) {
  const onBroken = t.mock.fn((reason) => channel.close(reason));
  const channel = new EnvelopeChannel(onBroken, host);
  t.after(() => channel.close('the test is over'));
  const guest = new FakeGuest();
  channel.attach(guest.socket, adopted);
  const listener = { onPacket: t.mock.fn(), onDropped: t.mock.fn(), onDetached: t.mock.fn() };
  const thaw = (params) => void channel.thaw({ ...THAW, ...params }).catch(ignore);
  return { channel, guest, onBroken, listener, thaw };
}

export async function thawed(t, options) {
  const connected = connect(t, options);
  connected.thaw();
  await connected.guest.take();
  return connected;
}
