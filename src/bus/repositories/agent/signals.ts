import { SignalRecord, WaitRecord } from '../../../../schemas/records/agent.js';
import { List } from '../../storage/list.js';
import type { Stream } from '../../storage/stream.js';
import { subjects } from '../../streams/subjects.js';

export interface SignalLists {
  uid: string;
  signals: List<SignalRecord>;
  waits: List<WaitRecord>;
}

/** The signals that have been sent to each VM, and its agent's waits for them. */
export class Signals {
  constructor(private readonly stream: Stream) {}

  /** The lists cache what they read, so only the VM's owner may open them, and it should keep them. */
  open(uid: string): SignalLists {
    const signals = new List(this.stream.bus, this.stream.name, subjects.signals(uid), SignalRecord);
    const waits = new List(this.stream.bus, this.stream.name, subjects.waits(uid), WaitRecord);
    return { uid, signals, waits };
  }

  async deleteAll(uid: string): Promise<void> {
    const both = [subjects.signals(uid), subjects.waits(uid)];
    await Promise.all(both.map((subject) => this.stream.deleteAll(subject)));
  }
}
