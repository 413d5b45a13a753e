import type { z } from 'zod';
import { parse, parseStored } from '../../../schemas/parsing/parse.js';
import { Name } from '../../../schemas/values/names.js';
import type { Connection } from '../connection/connection.js';
import { encodeJson, type Revised, type SingleRecord } from '../stored.js';
import type { TableLocation } from '../streams/definitions.js';
import { NameIndex } from './name-index.js';
import { Stream } from './stream.js';

export type StoredSchema<T> = z.ZodType<T> & { shape: { format: z.ZodLiteral<number> } };

/** Named records, one on each subject, that change only by compare-and-set. */
export class Table<T> {
  readonly #stream: Stream;
  readonly #prefix: string;
  #nameIndex: NameIndex | undefined;

  constructor(
    bus: Connection,
    { stream, prefix }: TableLocation,
    private readonly schema: StoredSchema<T>,
  ) {
    this.#stream = new Stream(bus, stream);
    this.#prefix = prefix;
  }

  async get(name: string): Promise<Revised<T> | undefined> {
    const message = await this.#stream.last(this.#subject(name));
    if (!message) return undefined;
    const value = parseStored(this.schema, message.data, `record of ${name}`);
    return { value, revision: message.position.seq };
  }

  /** Returns the new revision, or undefined if someone else wrote since `revision`, which is 0 for a new name. */
  async put(name: string, value: T, revision: number): Promise<number | undefined> {
    const subject = this.#subject(name);
    const data = encodeJson(value);
    // If the stream is full, a host waits for a KV bucket. Any other table throws `queue_full`.
    const whenFull = this.#stream.name.startsWith('KV_') ? 'wait' : 'refuse';
    const written = await this.#stream.publishAfter(subject, data, [], revision, whenFull);
    if (written !== undefined) return written;
    // The other writer may be our own first try, which timed out and still landed.
    const current = await this.#stream.last(subject);
    return current && Buffer.compare(current.data, data) === 0 ? current.position.seq : undefined;
  }

  /** The records, in the order of their latest change. */
  async *entries(afterRevision = 0): AsyncGenerator<Revised<T>> {
    for await (const { data, position } of this.#stream.each(`${this.#prefix}*`, afterRevision + 1))
      yield { value: parseStored(this.schema, data, 'record'), revision: position.seq };
  }

  /** Removes the record that has this revision. Does nothing if the record has changed since. */
  remove(revision: number): Promise<void> {
    return this.#stream.delete(revision);
  }

  /** Like `remove`, for a table in a KV bucket, which refuses to delete a single message. */
  async purge(name: string, revision: number): Promise<void> {
    const request = { filter: this.#subject(name), seq: revision + 1 };
    const { bus } = this.#stream;
    await bus.call(() => bus.jsm.streams.purge(this.#stream.name, request));
  }

  async names(): Promise<string[]> {
    return (await this.#stream.subjectsUnder(this.#prefix)).sort();
  }

  /** Up to `count` names, in order. A name whose record was removed may be among them. */
  namesAfter(after: string, count: number): Promise<string[]> {
    return (this.#nameIndex ??= new NameIndex(this.#stream, this.#prefix)).namesAfter(after, count);
  }

  record(name: string): SingleRecord<T> {
    return { get: () => this.get(name), put: (value, revision) => this.put(name, value, revision) };
  }

  #subject(name: string): string {
    return this.#prefix + parse(Name, name, 'name');
  }
}
