import type { z } from 'zod';
import { TimersRecord } from '../../../schemas/records/agent.js';
import { HostRecord } from '../../../schemas/records/hosts.js';
import { Name } from '../../../schemas/values/names.js';
import { parse, parseStored } from '../../../schemas/parsing/parse.js';
import { SnapshotRecord, TemplateRecord, VmRecord } from '../../../schemas/records/vm.js';
import type { Connection } from '../connection/connection.js';
import {
  deleteMessage,
  eachMessage,
  encodeJson,
  lastMessage,
  publishAfter,
  subjectsUnder,
} from './messages.js';
import { namesAfter } from './name-index.js';
import type { Revised } from '../stored.js';
import { TABLE, type TableLocation } from '../streams/definitions.js';

export type { Revised } from '../stored.js'; // SHIM

/** One record of a table, with the table's `get` and `put`. */
export interface SingleRecord<T> {
  get(): Promise<Revised<T> | undefined>;
  put(value: T, revision: number): Promise<number | undefined>;
}

export type StoredSchema<T> = z.ZodType<T> & { shape: { format: z.ZodLiteral<number> } };

/** Records, one to a subject, that change only by compare-and-set. */
export class Table<T> {
  readonly #stream: string;
  readonly #prefix: string;

  constructor(
    protected readonly bus: Connection,
    { stream, prefix }: TableLocation,
    private readonly schema: StoredSchema<T>,
  ) {
    this.#stream = stream;
    this.#prefix = prefix;
  }

  async get(name: string): Promise<Revised<T> | undefined> {
    const message = await lastMessage(this.bus, this.#stream, this.#subject(name));
    return (
      message && {
        value: parseStored(this.schema, message.data, `record of ${name}`),
        revision: message.position.seq,
      }
    );
  }

  /** Returns the new revision, or undefined if someone else wrote since `revision`, which is 0 for a new name. */
  async put(name: string, value: T, revision: number): Promise<number | undefined> {
    const [subject, data] = [this.#subject(name), encodeJson(value)];
    const written = await publishAfter(
      this.bus,
      subject,
      data,
      [],
      revision,
      this.#stream.startsWith('KV_') ? 'wait' : 'refuse',
    );
    if (written !== undefined) return written;
    // The other writer may be our own first try, which timed out and still landed.
    const standing = await lastMessage(this.bus, this.#stream, subject);
    return standing && Buffer.compare(standing.data, data) === 0 ? standing.position.seq : undefined;
  }

  /** By the time of their latest change. */
  async *entries(afterRevision = 0): AsyncGenerator<Revised<T>> {
    for await (const { data, position } of eachMessage(
      this.bus,
      this.#stream,
      `${this.#prefix}*`,
      afterRevision + 1,
    ))
      yield { value: parseStored(this.schema, data, 'record'), revision: position.seq };
  }

  /** Does nothing if the record has changed since. */
  remove(revision: number): Promise<void> {
    return deleteMessage(this.bus, this.#stream, revision);
  }

  /** The same for a KV bucket, which refuses to delete a single message. */
  async purge(name: string, revision: number): Promise<void> {
    const request = { filter: this.#subject(name), seq: revision + 1 };
    await this.bus.call(() => this.bus.jsm.streams.purge(this.#stream, request));
  }

  async names(): Promise<string[]> {
    return (await subjectsUnder(this.bus, this.#stream, this.#prefix)).sort();
  }

  /** Up to `count` names, in order. One whose record was removed may be among them. */
  namesAfter(after: string, count: number): Promise<string[]> {
    return namesAfter(this.bus, { stream: this.#stream, prefix: this.#prefix }, after, count);
  }

  record(name: string): SingleRecord<T> {
    return { get: () => this.get(name), put: (value, revision) => this.put(name, value, revision) };
  }

  #subject(name: string): string {
    return this.#prefix + parse(Name, name, 'name');
  }
}

// OLD-API
export const timerTable = (bus: Connection): Table<TimersRecord> =>
  new Table(bus, TABLE.timers, TimersRecord);
export const vmTable = (bus: Connection): Table<VmRecord> => new Table(bus, TABLE.vms, VmRecord);
export const snapshotTable = (bus: Connection): Table<SnapshotRecord> =>
  new Table(bus, TABLE.snapshots, SnapshotRecord);
export const templateTable = (bus: Connection): Table<TemplateRecord> =>
  new Table(bus, TABLE.templates, TemplateRecord);
export const hostTable = (bus: Connection): Table<HostRecord> => new Table(bus, TABLE.hosts, HostRecord);
