import { parseStored } from '../../../schemas/parsing/parse.js';
import type { Connection } from '../connection/connection.js';
import { append, deleteMessage, eachMessage, encodeJson } from './messages.js';
import type { StoredSchema } from './table.js';

/** Records on one subject, oldest first, for their only writer. They are read once, when first needed. */
export class List<T> {
  #sequences: Map<T, number> | undefined;
  /** Empty messages. One keeps a last record from being alone on its subject: see `deleteUnlessNewest`. */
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

  /** `id` names the record among all that the subject will ever have. */
  async add(record: T, id: string): Promise<void> {
    const sequences = await this.#read();
    sequences.set(
      record,
      await append(this.bus, this.subject, encodeJson(record), [], `${this.subject}-${id}`),
    );
    if (sequences.size > 1) await this.#removeFillers();
  }

  async removeWhere(isOver: (record: T) => boolean): Promise<void> {
    const sequences = await this.#read();
    const over = [...sequences].filter(([record]) => isOver(record));
    const isOneLeft = sequences.size - over.length === 1;
    for (const [record, seq] of over) {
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
