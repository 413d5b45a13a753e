// Does for `torpor try` what hosts/guest/init/agent/ does in a guest: carries out the supervisor's orders, and reports
// events. It keeps nothing for a later worker, as there is none.
import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { Duplex } from 'node:stream';
import {
  decodeRecord,
  encodeRecord,
  EVENTS,
  type Given,
  type Order,
  ORDERS,
  OUTPUT,
  RECORD_HEADER_BYTES,
  type RelayEvent,
} from '../../../schemas/guest/relay.js';
import { MIB } from '../../../schemas/limits.js';
import { decodeFields, encodeFields } from '../../../schemas/tunnel/fields.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import { launchLocally, type Running } from './launch.js';
import { writeRunFile } from './run-folder.js';

/** With this much waiting for the supervisor, the agent's output is dropped, as in a guest. */
const MAX_WAITING_BYTES = 16 * MIB;

export class LocalRelay {
  /** The supervisor's end. Each of its writes is one whole commit. */
  readonly channel = new Duplex({
    read: () => undefined,
    write: (data: Buffer, _encoding, done) => {
      for (let order, at = 0; (order = decodeRecord(ORDERS, data.subarray(at)));) {
        at += RECORD_HEADER_BYTES + order.bytes.length;
        this.#carryOut(order);
      }
      done();
    },
  });
  readonly #server = createServer({ allowHalfOpen: true }, (socket) => this.#accept(socket));
  readonly #sockets = new Map<number, Socket>();
  #connections = 0;
  #outputBytes = 0;
  #agent: Running | undefined;
  #stopAlarm: (() => void) | undefined;

  constructor(private readonly folder: string) {}

  async listen(): Promise<void> {
    await once(this.#server.listen(join(this.folder, 'api.sock')), 'listening');
  }

  close(): void {
    this.#kill();
    this.#stopAlarm?.();
    this.#server.close();
    for (const socket of this.#sockets.values()) socket.destroy();
  }

  /** Events leave in a later task, as they would from a guest. */
  #tell(event: Given<RelayEvent>): void {
    const records = [{ kind: 'time' as const, value: performance.now() }, event];
    const data = Buffer.concat(records.flatMap((record) => encodeRecord(EVENTS, record)));
    setImmediate(() => this.channel.push(data));
  }

  #accept(socket: Socket): void {
    const id = ++this.#connections;
    this.#sockets.set(id, socket);
    this.#tell({ kind: 'opened', id });
    socket.on('data', (bytes: Buffer) => this.#tell({ kind: 'data', id, bytes }));
    for (const ending of ['end', 'error']) socket.on(ending, () => this.#tell({ kind: 'ended', id }));
    socket.on('close', () => this.#sockets.delete(id));
  }

  #carryOut({ kind, id, value, bytes }: Order): void {
    if (kind === 'commit' && id !== 0) this.#tell({ kind: 'done', id });
    else if (kind === 'write' || kind === 'writeUrgent') this.#sockets.get(id)?.write(bytes);
    else if (kind === 'close') this.#sockets.get(id)?.end();
    else if (kind === 'launch') this.#launch(id, bytes);
    else if (kind === 'kill') this.#kill();
    else if (kind === 'note') this.#print(OUTPUT.note, bytes);
    else if (kind === 'announce' || kind === 'secrets') this.#writeFiles(kind, bytes);
    else if (kind === 'alarm') this.#setAlarm(value);
  }

  #setAlarm(atMs: number): void {
    this.#stopAlarm?.();
    if (atMs > 0)
      this.#stopAlarm = setLongTimeout(atMs - performance.now(), () => this.#tell({ kind: 'alarm' }));
  }

  #writeFiles(kind: 'announce' | 'secrets', bytes: Buffer): void {
    const { name = [], token = [], input = [] } = decodeFields(bytes);
    const [files, values] =
      kind === 'announce'
        ? [
            ['generation', 'name'],
            [...token, ...name],
          ]
        : [name.map((one) => `secrets/${String(one)}`), input];
    values.forEach((value, index) => writeRunFile(this.folder, files[index] ?? '', value));
  }

  #launch(run: number, bytes: Buffer): void {
    const { arg = [], env = [] } = decodeFields(bytes);
    const variables = env
      .map(String)
      .map((text) => [text.slice(0, text.indexOf('=')), text.slice(text.indexOf('=') + 1)] as const);
    const agent = launchLocally({
      command: arg.map(String),
      env: Object.fromEntries(variables),
      onOutput: (stream, data) => this.#print(OUTPUT[stream], data),
    });
    this.#agent = agent;
    void agent.exited.then(({ exitCode, signal }) => {
      if (this.#agent === agent)
        this.#tell({ kind: 'exited', id: run, bytes: encodeFields({ code: exitCode, signal }) });
    });
  }

  #kill(): void {
    this.#agent?.kill();
    this.#agent = undefined;
  }

  #print(stream: number, bytes: Buffer): void {
    if (stream === OUTPUT.note || this.channel.readableLength < MAX_WAITING_BYTES)
      this.#tell({ kind: 'output', id: stream, value: this.#outputBytes, bytes });
    this.#outputBytes += bytes.length;
  }
}
