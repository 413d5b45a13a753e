import type { Connection } from '../connection/connection.js';
import type { Message } from '../stored.js';
import { deleteMessage, getMessage, isHalfFull, streamInfo, subjectsUnder } from './messages.js';

/** A stream in which work waits for VMs. Each subject is `prefix` and then a VM's name. */
export class Queue {
  constructor(
    protected readonly bus: Connection,
    private readonly stream: string,
    private readonly prefix: string,
  ) {}

  get(seq: number): Promise<Message | undefined> {
    return getMessage(this.bus, this.stream, { seq });
  }

  /** Do not delete the newest of a VM's several messages with this: see `deleteUnlessNewest`. */
  delete(seq: number): Promise<void> {
    return deleteMessage(this.bus, this.stream, seq);
  }

  /** The sequence of the newest message that the stream has ever stored, for any VM. */
  async lastSeq(): Promise<number> {
    return (await streamInfo(this.bus, this.stream)).state.last_seq;
  }

  isHalfFull(): Promise<boolean> {
    return isHalfFull(this.bus, this.stream);
  }

  /** The names under which something waits. Anyone can publish here, so a name may be invalid. */
  names(): Promise<string[]> {
    return subjectsUnder(this.bus, this.stream, this.prefix);
  }

  /** The name, valid or not, that a message is addressed to. Undefined for a command in the inbox's stream. */
  nameOf({ subject }: Message): string | undefined {
    return subject.startsWith(this.prefix) ? subject.slice(this.prefix.length) : undefined;
  }
}
