import type { Message } from '../stored.js';
import type { Stream } from './stream.js';

/** A stream in which work waits for VMs. Each subject is `prefix` and then a VM's name. */
export class Queue {
  constructor(
    protected readonly stream: Stream,
    private readonly prefix: string,
  ) {}

  get(seq: number): Promise<Message | undefined> {
    return this.stream.get({ seq });
  }

  /** Never delete a VM's newest message while it has older ones. `Stream.deleteUnlessNewest` says why. */
  delete(seq: number): Promise<void> {
    return this.stream.delete(seq);
  }

  /** The sequence of the newest message that the stream has ever stored, for any VM. */
  async lastSeq(): Promise<number> {
    return (await this.stream.info()).state.last_seq;
  }

  isHalfFull(): Promise<boolean> {
    return this.stream.isFullerThan(1 / 2);
  }

  /** The names under which something waits. Anyone can publish here, so a name may be invalid. */
  names(): Promise<string[]> {
    return this.stream.subjectsUnder(this.prefix);
  }

  /** The name, valid or not, that a message is addressed to. Undefined for a command in the inbox's stream. */
  nameOf({ subject }: Message): string | undefined {
    return subject.startsWith(this.prefix) ? subject.slice(this.prefix.length) : undefined;
  }
}
