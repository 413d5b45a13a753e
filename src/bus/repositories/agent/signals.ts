import { SignalRecord, WaitRecord } from '../../../../schemas/records/agent.js';
import type { Connection } from '../../connection/connection.js';
import { List } from '../../storage/list.js';
import { deleteAll } from '../../storage/messages.js';
import { STREAM } from '../../streams/definitions.js';
import { subjects } from '../../streams/subjects.js';

export interface SignalLists {
  uid: string;
  signals: List<SignalRecord>;
  waits: List<WaitRecord>;
}

/** The signals that have been sent to each VM, and its agent's waits for them. */
export class Signals {
  constructor(private readonly bus: Connection) {}

  /** The lists cache what they read, so only the VM's owner may open them, and it should keep them. */
  open(uid: string): SignalLists {
    const signals = new List(this.bus, STREAM.signals, subjects.signals(uid), SignalRecord);
    const waits = new List(this.bus, STREAM.signals, subjects.waits(uid), WaitRecord);
    return { uid, signals, waits };
  }

  async deleteAll(uid: string): Promise<void> {
    const both = [subjects.signals(uid), subjects.waits(uid)];
    await Promise.all(both.map((subject) => deleteAll(this.bus, STREAM.signals, subject)));
  }
}
