// Brings the audit copy up to date, and notices when the bus no longer has the history that was copied from it.
import type { CloudEvent, Torpor } from '../client/index.js';
import { AuditCopy, type Batch, type Incident, type Position } from './copy.js';

const BATCH_EVENTS = 2000;
const COMMIT_MS = 250;

type Client = Pick<Torpor, 'storedEvents'>;

interface SyncOptions {
  follow?: boolean | undefined;
  signal: AbortSignal;
  onIncident: (incident: Incident) => void;
}

interface SyncResult {
  added: number;
  /** The last stream sequence that is copied. */
  seq: number;
  incidents: number;
}

export async function sync(client: Client, file: string, options: SyncOptions): Promise<SyncResult> {
  const copy = new AuditCopy(file);
  const writer = new BatchWriter(copy, options.onIncident);
  // A timer commits too, because events that trickle in never fill a batch.
  const commitFailure = new AbortController();
  const timer = setInterval(() => {
    try {
      writer.commit();
    } catch (error) {
      commitFailure.abort(error);
    }
  }, COMMIT_MS);
  try {
    const signal = AbortSignal.any([options.signal, commitFailure.signal]);
    while (await copyEvents(client, writer, { ...options, signal })) writer.commit();
    commitFailure.signal.throwIfAborted();
    writer.commit();
    return { ...writer.totals, seq: copy.position.seq };
  } finally {
    clearInterval(timer);
    copy.close();
  }
}

/** Thrown from a callback to end the read, so that `sync` begins a new one from the writer's position. */
class StartOver extends Error {}

/** Reads from the last copied event, which must still be the same on the bus. Returns true if the read must start over. */
async function copyEvents(client: Client, writer: BatchWriter, options: SyncOptions): Promise<boolean> {
  const { seq: startSeq, id } = writer.position;
  let seenSeq = startSeq;
  let hasSeenStream = false;
  const resetAndStartOver = (evidence: string): never => {
    writer.report(
      'reset',
      `The bus's stream of events was reset, or this is another bus: ${evidence}. Events that were not yet copied may be lost. The copy keeps what it has, and goes on from the stream's start.`,
    );
    writer.position = { seq: 0, id: null };
    throw new StartOver();
  };
  const reportGapBefore = (seq: number): void => {
    if (seq <= seenSeq + 1) return;
    writer.report(
      'trimmed',
      `The bus dropped its messages ${seenSeq + 1} to ${seq - 1} before they were copied. Sync more often, or raise the limits of its stream of events.`,
    );
    seenSeq = seq - 1;
    writer.position = { seq: seenSeq, id: null };
  };
  const onMessage = (seq: number, event?: CloudEvent): void => {
    if (seq === startSeq) {
      if (id !== null && event?.id !== id)
        resetAndStartOver(`its message ${seq} is not the one that was copied`);
      return;
    }
    reportGapBefore(seq);
    seenSeq = seq;
    if (event) writer.add(event, seq);
    else writer.position = { seq, id: null };
  };
  try {
    const events = client.storedEvents({
      // One earlier, so that the last copied event is read again and compared.
      after: Math.max(startSeq - 1, 0),
      follow: options.follow,
      signal: options.signal,
      onOther: onMessage,
      onStream({ firstSeq, lastSeq }) {
        // `onStream` is called again after an outage, when the stream may be a different one.
        if (hasSeenStream) throw new StartOver();
        hasSeenStream = true;
        if (lastSeq < startSeq) resetAndStartOver(`it ends at ${lastSeq}, and ${startSeq} was copied`);
        reportGapBefore(firstSeq);
      },
    });
    for await (const { event, seq } of events) onMessage(seq, event);
    return false;
  } catch (error) {
    if (error instanceof StartOver) return true;
    throw error;
  }
}

/** Gathers events and incidents, so that many are committed in one transaction. */
class BatchWriter {
  readonly totals = { added: 0, incidents: 0 };
  /** How far the stream has been read. The next commit stores it. */
  position: Position;
  #batch: Omit<Batch, 'position'> = { events: [], incidents: [] };

  constructor(
    private readonly copy: AuditCopy,
    private readonly onIncident: SyncOptions['onIncident'],
  ) {
    this.position = copy.position;
  }

  report(kind: Incident['kind'], message: string): void {
    this.#batch.incidents.push({ kind, message });
  }

  add(event: CloudEvent, seq: number): void {
    this.position = { seq, id: event.id };
    if (this.#batch.events.push({ event, seq }) >= BATCH_EVENTS) this.commit();
  }

  commit(): void {
    if (this.position === this.copy.position) return;
    const { added, incidents } = this.copy.commit({ ...this.#batch, position: this.position });
    this.#batch = { events: [], incidents: [] };
    this.totals.added += added;
    this.totals.incidents += incidents.length;
    for (const incident of incidents) this.onIncident(incident);
  }
}
