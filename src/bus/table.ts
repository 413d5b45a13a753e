import type { z } from 'zod';
import { Name } from '../../schemas/names.js';
import { parse, parseStored } from '../../schemas/parse.js';
import { SnapshotRecord, TemplateRecord, VmRecord } from '../../schemas/records.js';
import type { Bus } from './bus.js';
import { encodeJson, lastMessage, publishAfter } from './messages.js';
import { BUCKET, subjectsUnder } from './streams.js';

export interface Revised<T> {
  value: T;
  revision: number;
}

type StoredSchema<T> = z.ZodType<T> & { shape: { format: z.ZodLiteral<number> } };

/** A KV bucket of records that change only by compare-and-set. */
export class Table<T> {
  readonly #bus: Bus;
  readonly #stream: string;
  readonly #prefix: string;
  readonly #schema: StoredSchema<T>;

  constructor(bus: Bus, bucket: string, schema: StoredSchema<T>) {
    this.#bus = bus;
    this.#stream = `KV_${bucket}`;
    this.#prefix = `$KV.${bucket}.`;
    this.#schema = schema;
  }

  async get(name: string): Promise<Revised<T> | undefined> {
    const message = await lastMessage(this.#bus, this.#stream, this.#subject(name));
    return (
      message && {
        value: parseStored(this.#schema, message.data, `record of ${name}`),
        revision: message.position.seq,
      }
    );
  }

  /** Returns the new revision, or undefined if someone else wrote since `revision`, which is 0 for a new name. */
  async put(name: string, value: T, revision: number): Promise<number | undefined> {
    const [subject, data] = [this.#subject(name), encodeJson(value)];
    const written = await publishAfter(this.#bus, subject, data, [], revision);
    if (written !== undefined) return written;
    // The other writer may be our own first try, which timed out and still landed.
    const standing = await lastMessage(this.#bus, this.#stream, subject);
    return standing && Buffer.compare(standing.data, data) === 0 ? standing.position.seq : undefined;
  }

  async names(): Promise<string[]> {
    return (await subjectsUnder(this.#bus, this.#stream, this.#prefix)).sort();
  }

  #subject(name: string): string {
    return this.#prefix + parse(Name, name, 'name');
  }
}

export const vmTable = (bus: Bus): Table<VmRecord> => new Table(bus, BUCKET.vms, VmRecord);
export const snapshotTable = (bus: Bus): Table<SnapshotRecord> =>
  new Table(bus, BUCKET.snapshots, SnapshotRecord);
export const templateTable = (bus: Bus): Table<TemplateRecord> =>
  new Table(bus, BUCKET.templates, TemplateRecord);
