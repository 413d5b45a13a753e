import { parseStored } from '../../schemas/parse.js';
import type { Bus } from './bus.js';
import { append, deleteMessage, eachMessage, encodeJson } from './messages.js';
import type { StoredSchema } from './table.js';

/** Records on one subject, oldest first, for their only writer. They are read once, when first needed. */
export class List<T> {
  readonly #bus: Bus;
  readonly #stream: string;
  readonly #subject: string;
  readonly #schema: StoredSchema<T>;
  #sequences: Map<T, number> | undefined;

  constructor(bus: Bus, stream: string, subject: string, schema: StoredSchema<T>) {
    this.#bus = bus;
    this.#stream = stream;
    this.#subject = subject;
    this.#schema = schema;
  }

  async all(): Promise<T[]> {
    return [...(await this.#read()).keys()];
  }

  /** `id` names the record among all that the subject will ever have. */
  async add(record: T, id: string): Promise<void> {
    const sequences = await this.#read();
    sequences.set(
      record,
      await append(this.#bus, this.#subject, encodeJson(record), [], `${this.#subject}-${id}`),
    );
  }

  async removeWhere(isOver: (record: T) => boolean): Promise<void> {
    const sequences = await this.#read();
    for (const [record, seq] of sequences) {
      if (!isOver(record)) continue;
      await deleteMessage(this.#bus, this.#stream, seq);
      sequences.delete(record);
    }
  }

  async #read(): Promise<Map<T, number>> {
    if (this.#sequences) return this.#sequences;
    const sequences = new Map<T, number>();
    for await (const { data, position } of eachMessage(this.#bus, this.#stream, this.#subject))
      sequences.set(parseStored(this.#schema, data, `record on ${this.#subject}`), position.seq);
    return (this.#sequences = sequences);
  }
}
