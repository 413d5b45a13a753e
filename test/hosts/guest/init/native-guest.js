// The guest's streams, file calls and relay as a process on this machine, with a test as its worker and its client.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { mkdir, readdir, readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { Duplex } from 'node:stream';
import { text } from 'node:stream/consumers';
import { KIND } from '#dist/hosts/guest/channel/envelopes.js';
import { decodePacket } from '#dist/schemas/tunnel/packets.js';
import { TunnelEndpoint } from '#dist/src/tunnel/endpoint.js';
import { makeFolder, removeFolder } from '../../../support/folders.js';
import { buildNative } from './native-build.js';

const PARTS = /^((base|streams|processes|files)\/|agent\/(relay|sockets|outflow|output)\.c)/;
const NOTHING = Buffer.alloc(0);
const NO_KEY = Buffer.alloc(8);

export function envelope(kind, key = NO_KEY, payload = NOTHING) {
  const head = Buffer.alloc(4);
  head.writeUInt32LE(KIND[kind] + payload.length * 256);
  return Buffer.concat([head, key, payload, Buffer.of(0xa5)]);
}

/** One connection to the channel. It emits each envelope under its kind, with the payload and the key. */
export class NativeChannel extends EventEmitter {
  #unread = NOTHING;

  constructor(socketPath) {
    super().setMaxListeners(0);
    this.socket = connect(socketPath);
    this.socket.on('data', (data) => this.#take(data)).on('error', () => undefined);
  }

  send(kind, key, payload) {
    this.socket.write(envelope(kind, key, payload));
  }

  /** Settles once the guest has acted on all that was sent before. */
  async roundTrip() {
    const key = randomBytes(8);
    this.send('note', key);
    await this.next('drop', key);
  }

  /** The payload of the next envelope of this kind and key. */
  next(kind, key = NO_KEY) {
    return new Promise((resolve) => {
      const listener = (payload, other) => {
        if (!other.equals(key)) return;
        this.off(kind, listener);
        resolve(payload);
      };
      this.on(kind, listener);
    });
  }

  /** Starts a tunnel, and returns its endpoint with the `key` added. A packet is lost if `loses()` is true. */
  tunnel({ key = randomBytes(8), loses = () => false } = {}) {
    const endpoint = new TunnelEndpoint({ send: (packet) => loses() || this.send('packet', key, packet) });
    this.on(
      'packet',
      (packet, other) => other.equals(key) && !loses() && endpoint.receive(decodePacket(packet)),
    );
    void this.next('drop', key).then((reason) => endpoint.fail(new Error(`dropped: ${reason}`)));
    this.send('start', key);
    return Object.assign(endpoint, { key });
  }

  #take(data) {
    let rest = Buffer.concat([this.#unread, data]);
    for (
      let end;
      rest.length >= 4 && rest.length > (end = 12 + rest.readUIntLE(1, 3));
      rest = rest.subarray(end + 1)
    ) {
      assert.equal(rest[end], 0xa5);
      this.emit(Object.keys(KIND)[rest[0] - 1], rest.subarray(12, end), rest.subarray(4, 12));
    }
    this.#unread = rest;
  }
}

/**
 * Calls run as this user, in the empty folder `home`. Call `stop()` at the end: it fails if the guest has crashed
 * or leaked, or if a sanitizer has reported anything. A new connection to `socketPath` replaces `channel`.
 */
export async function startNativeGuest({ maxDescriptors } = {}) {
  const program = await buildNative(['native-main.c', 'native-users.c', 'native-machine.c'], PARTS);
  const folder = await makeFolder();
  const [home, socketPath, agentPath] = ['home', 'channel', 'agent'].map((name) => join(folder, name));
  await mkdir(home);
  const child = spawn(program, [socketPath, agentPath, ...(maxDescriptors ? [String(maxDescriptors)] : [])], {
    // A large quarantine would make each fork slow.
    env: { PATH: process.env.PATH, HOME: home, LANG: 'C.UTF-8', ASAN_OPTIONS: 'quarantine_size_mb=8' },
    stdio: ['ignore', 'ignore', 'pipe', 'pipe'],
  });
  const [, , stderr, service] = child.stdio;
  const ended = Promise.all([text(stderr), once(child, 'exit')]);
  await once(service, 'data');
  const channel = new NativeChannel(socketPath);
  const endpoint = channel.tunnel();
  void ended.then(([report]) => endpoint.fail(new Error(`The guest has ended. ${report}`)));
  return {
    home,
    socketPath,
    channel,
    endpoint,
    agentPath,
    pid: child.pid,
    /** It always has nine, and one more for its spare helper. */
    hasNoCallDescriptors: async () => (await readdir(`/proc/${child.pid}/fd`)).length <= 10,
    async stop() {
      service.destroy();
      const [report, exit] = await ended;
      channel.socket.destroy();
      await removeFolder(folder);
      assert.equal(report, '');
      assert.deepEqual(exit, [0, null]);
    },
  };
}

/** A connection that breaks once `bytes` have passed in either direction, even in the middle of an envelope. */
export function dial(socketPath, bytes = Infinity) {
  const socket = connect(socketPath).on('error', () => undefined);
  const pass = (data, send) => {
    if (bytes > 0) send(data.subarray(0, bytes));
    if ((bytes -= data.length) <= 0) socket.end();
  };
  const cut = new Duplex({
    read: () => undefined,
    write(data, _encoding, done) {
      pass(data, (part) => socket.write(part));
      done();
    },
    destroy(error, done) {
      socket.destroy();
      done(error);
    },
  });
  socket.on('data', (data) => pass(data, (part) => cut.push(part))).on('close', () => cut.destroy());
  return cut;
}

/** The first value of each field, as text. */
export function textsOf(fields) {
  return Object.fromEntries(Object.entries(fields).map(([key, [value]]) => [key, String(value)]));
}

/** Reads a stream to its end. `infos` and `result` have their fields as text. */
export async function finish(stream) {
  const seen = { data: [], stderr: [], info: [], end: [] };
  for await (const event of stream) seen[event.type].push(event.data ?? event.fields);
  return {
    data: Buffer.concat(seen.data),
    stderr: Buffer.concat(seen.stderr),
    infos: seen.info.map(textsOf),
    result: textsOf(await stream.closed),
  };
}

/** Makes one call. If `input` is given, it is sent and ended. */
export async function call(endpoint, request, input) {
  const stream = endpoint.open(request);
  if (input !== undefined) void stream.write(Buffer.from(input)).then(() => stream.end());
  return finish(stream);
}

/** Reads a stream's data until it matches, and returns it as text. The stream stays open. */
export async function readUntil(stream, pattern) {
  let seen = '';
  for await (const { data = '' } of stream) if (pattern.test((seen += data))) return seen;
  throw new Error(`The stream ended with ${JSON.stringify(seen)}, before ${pattern}.`);
}

/** A zombie does not count, because this machine's init may be slow to reap it. */
export async function isRunning(pid) {
  return /\) [^Z]/.test(await readFile(`/proc/${pid}/stat`, 'utf8').catch(() => ''));
}
