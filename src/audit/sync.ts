// Brings the copy up to date, and notices when the bus no longer has the history that was copied from it.
import type { CloudEvent, Torpor } from '../client/index.js';
import { type Batch, Copy, type Incident, type Position } from './copy.js';

const BATCH_EVENTS = 2000;
const COMMIT_MS = 250;

interface SyncOptions {
  follow?: boolean | undefined;
  signal: AbortSignal;
  onIncident: (incident: Incident) => void;
}

interface Synced {
  added: number;
  /** The last place on the bus that is copied. */
  seq: number;
  incidents: number;
}

export async function sync(client: Torpor, file: string, options: SyncOptions): Promise<Synced> {
  const copy = new Copy(file);
  const writer = new Writer(copy, options.onIncident);
  // Events that trickle in never fill a batch.
  const failing = new AbortController();
  const timer = setInterval(() => {
    try {
      writer.commit();
    } catch (error) {
      failing.abort(error);
    }
  }, COMMIT_MS);
  try {
    const signal = AbortSignal.any([options.signal, failing.signal]);
    while (await readOn(client, writer, { ...options, signal })) writer.commit();
    failing.signal.throwIfAborted();
    writer.commit();
    return { ...writer.totals, seq: copy.position.seq };
  } finally {
    clearInterval(timer);
    copy.close();
  }
}

class StartOver extends Error {}

/** It begins with the last event that was copied, which must still be the same. True if it is to be called again. */
async function readOn(client: Torpor, writer: Writer, { follow, signal }: SyncOptions): Promise<boolean> {
  const { seq: startSeq, id } = writer.position;
  let [seenSeq, isOpen] = [startSeq, false];
  const reset = (sign: string): never => {
    writer.report(
      'reset',
      `The bus's stream of events was reset, or this is another bus: ${sign}. Events that were not yet copied may be lost. The copy keeps what it has, and goes on from the stream's start.`,
    );
    writer.moveTo({ seq: 0, id: null });
    throw new StartOver();
  };
  const reach = (seq: number): void => {
    if (seq <= seenSeq + 1) return;
    writer.report(
      'trimmed',
      `The bus dropped its messages ${seenSeq + 1} to ${seq - 1} before they were copied. Sync more often, or raise the limits of its stream of events.`,
    );
    writer.moveTo({ seq: (seenSeq = seq - 1), id: null });
  };
  const see = (seq: number, event?: CloudEvent): void => {
    if (seq === startSeq) {
      if (id !== null && event?.id !== id) reset(`its message ${seq} is not the one that was copied`);
      return;
    }
    reach(seq);
    seenSeq = seq;
    if (event) writer.add(event, seq);
    else writer.moveTo({ seq, id: null });
  };
  try {
    const events = client.storedEvents({
      ...{ after: Math.max(startSeq - 1, 0), follow, signal, onOther: see },
      onStream({ firstSeq, lastSeq }) {
        // After an outage it may be another stream.
        if (isOpen) throw new StartOver();
        isOpen = true;
        if (lastSeq < startSeq) reset(`it ends at ${lastSeq}, and ${startSeq} was copied`);
        reach(firstSeq);
      },
    });
    for await (const { event, seq } of events) see(seq, event);
    return false;
  } catch (error) {
    if (error instanceof StartOver) return true;
    throw error;
  }
}

class Writer {
  readonly totals = { added: 0, incidents: 0 };
  #batch: Batch;

  constructor(
    private readonly copy: Copy,
    private readonly onIncident: SyncOptions['onIncident'],
  ) {
    this.#batch = { events: [], incidents: [], position: copy.position };
  }

  get position(): Position {
    return this.#batch.position;
  }

  moveTo(position: Position): void {
    this.#batch.position = position;
  }

  report(kind: Incident['kind'], message: string): void {
    this.#batch.incidents.push({ kind, message });
  }

  add(event: CloudEvent, seq: number): void {
    this.moveTo({ seq, id: event.id });
    if (this.#batch.events.push({ event, seq }) >= BATCH_EVENTS) this.commit();
  }

  commit(): void {
    if (this.position === this.copy.position) return;
    const { added, incidents } = this.copy.commit(this.#batch);
    this.#batch = { events: [], incidents: [], position: this.position };
    this.totals.added += added;
    this.totals.incidents += incidents.length;
    for (const incident of incidents) this.onIncident(incident);
  }
}
