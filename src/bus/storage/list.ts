import { parseStored } from '../../../schemas/parsing/parse.js';
import type { Connection } from '../connection/connection.js';
import { encodeJson } from '../stored.js';
import { append, deleteMessage, eachMessage } from './messages.js';
import type { StoredSchema } from './table.js';

/** The records on one subject, oldest first. They are read once and then cached, so there must be only one writer. */
export class List<T> {
  #sequences: Map<T, number> | undefined;
  /** Empty messages that keep the last record from being alone on its subject. See `deleteUnlessNewest` for why. */
  #fillers: number[] = [];

  constructor(
    private readonly bus: Connection,
    private readonly stream: string,
    private readonly subject: string,
    private readonly schema: StoredSchema<T>,
  ) {}

  async all(): Promise<T[]> {
    return [...(await this.#read()).keys()];
  }

  /** `id` must be unique among all the records that the subject will ever have. */
  async add(record: T, id: string): Promise<void> {
    const sequences = await this.#read();
    const seq = await append(this.bus, this.subject, encodeJson(record), [], `${this.subject}-${id}`);
    sequences.set(record, seq);
    if (sequences.size > 1) await this.#removeFillers();
  }

  async removeWhere(shouldRemove: (record: T) => boolean): Promise<void> {
    const sequences = await this.#read();
    const unwanted = [...sequences].filter(([record]) => shouldRemove(record));
    const isOneLeft = sequences.size - unwanted.length === 1;
    for (const [record, seq] of unwanted) {
      if (isOneLeft && sequences.size + this.#fillers.length === 2)
        this.#fillers.push(await append(this.bus, this.subject, new Uint8Array(), []));
      await deleteMessage(this.bus, this.stream, seq);
      sequences.delete(record);
    }
    if (sequences.size === 0) await this.#removeFillers();
  }

  async #removeFillers(): Promise<void> {
    for (const seq of this.#fillers.splice(0)) await deleteMessage(this.bus, this.stream, seq);
  }

  async #read(): Promise<Map<T, number>> {
    if (this.#sequences) return this.#sequences;
    const sequences = new Map<T, number>();
    const fillers: number[] = [];
    for await (const { data, position } of eachMessage(this.bus, this.stream, this.subject)) {
      if (data.length === 0) fillers.push(position.seq);
      else sequences.set(parseStored(this.schema, data, `record on ${this.subject}`), position.seq);
    }
    this.#fillers = fillers;
    return (this.#sequences = sequences);
  }
}
