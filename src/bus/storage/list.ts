import { parseStored } from '../../../schemas/parsing/parse.js';
import type { Connection } from '../connection/connection.js';
import { encodeJson } from '../stored.js';
import { Stream } from './stream.js';
import type { StoredSchema } from './table.js';

/** The records on one subject, oldest first. They are read once and then cached, so there must be only one writer. */
export class List<T> {
  readonly #stream: Stream;
  #sequences: Map<T, number> | undefined;
  /** Empty messages that keep the last record from being alone on its subject. `Stream.deleteUnlessNewest` says why. */
  #fillers: number[] = [];

  constructor(
    bus: Connection,
    stream: string,
    private readonly subject: string,
    private readonly schema: StoredSchema<T>,
  ) {
    this.#stream = new Stream(bus, stream);
  }

  async all(): Promise<T[]> {
    return [...(await this.#read()).keys()];
  }

  /** `id` must be unique among all the records that the subject will ever have. */
  async add(record: T, id: string): Promise<void> {
    const sequences = await this.#read();
    const seq = await this.#stream.append(this.subject, encodeJson(record), [], `${this.subject}-${id}`);
    sequences.set(record, seq);
    if (sequences.size > 1) await this.#removeFillers();
  }

  async removeWhere(shouldRemove: (record: T) => boolean): Promise<void> {
    const sequences = await this.#read();
    const unwanted = [...sequences].filter(([record]) => shouldRemove(record));
    const isOneLeft = sequences.size - unwanted.length === 1;
    for (const [record, seq] of unwanted) {
      // This delete would leave a single message on the subject, so a filler is stored first.
      if (isOneLeft && sequences.size + this.#fillers.length === 2)
        this.#fillers.push(await this.#stream.append(this.subject, new Uint8Array()));
      await this.#stream.delete(seq);
      sequences.delete(record);
    }
    if (sequences.size === 0) await this.#removeFillers();
  }

  async #removeFillers(): Promise<void> {
    for (const seq of this.#fillers.splice(0)) await this.#stream.delete(seq);
  }

  async #read(): Promise<Map<T, number>> {
    if (this.#sequences) return this.#sequences;
    const sequences = new Map<T, number>();
    const fillers: number[] = [];
    for await (const { data, position } of this.#stream.each(this.subject)) {
      if (data.length === 0) fillers.push(position.seq);
      else sequences.set(parseStored(this.schema, data, `record on ${this.subject}`), position.seq);
    }
    this.#fillers = fillers;
    return (this.#sequences = sequences);
  }
}
