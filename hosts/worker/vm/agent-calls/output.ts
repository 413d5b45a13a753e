import { TorporError } from '../../../../schemas/errors.js';
import type { OperationOf, Report } from '../../../../schemas/guest/agent-requests.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { HEADER, type HeaderList } from '../../../../schemas/values/headers.js';
import type { ChunkWriter } from '../../../../src/bus/repositories/agent/chunks.js';
import type { LogWriter } from '../../../../src/bus/repositories/agent/logs.js';
import type { OutboxWriter } from '../../../../src/bus/repositories/agent/outbox.js';
import { asideAt } from '../../../../src/lifecycle/transitions/asides.js';
import { runOf } from '../../../../src/lifecycle/transitions/vm.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { generationHeaders } from '../messages/agent-headers.js';
import type { Turn } from '../messages/turn.js';

export type OutputDeps = Pick<ActorServices, 'record'> & BusWith<'chunks' | 'logs' | 'outbox'>;

/** Publishes what an agent says besides its answers: chunks, outbox messages and its log. */
export class Output {
  readonly #streamed = new WeakMap<Turn, { chunks: number; bytes: number }>();
  readonly #writeChunk: ChunkWriter;
  readonly #writeOutbox: OutboxWriter;
  #logged: { uid: string; run: number; end: number; write: LogWriter } | undefined;

  constructor(private readonly deps: OutputDeps) {
    this.#writeChunk = deps.bus.chunks.writer(deps.record.name);
    this.#writeOutbox = deps.bus.outbox.writer(deps.record.name);
  }

  async chunk({ index, attempt, body }: OperationOf<'chunk'>, turn: Turn): Promise<void> {
    const { vm } = this.deps.record;
    const data = Buffer.from(body, 'base64');
    const { chunks = 0, bytes = 0 } = this.#streamed.get(turn) ?? {};
    if (chunks >= LIMITS.chunks || bytes + data.length > LIMITS.chunkTotalBytes)
      throw new TorporError(
        'too_large',
        `An attempt streams at most ${LIMITS.chunks} chunks and ${LIMITS.chunkTotalBytes} bytes. Pass a reference instead.`,
      );
    this.#streamed.set(turn, { chunks: chunks + 1, bytes: bytes + data.length });
    const headers: HeaderList = [
      [HEADER.index, String(index)],
      [HEADER.attempt, String(attempt)],
      ...generationHeaders(vm.generation),
    ];
    const id = [vm.uid, runOf(vm), turn.key, attempt, index].join('-');
    await this.#writeChunk(turn.cause.id, { data, headers }, id);
  }

  /** `origin` is the same for the same call of every attempt, and with the index makes the message's id. */
  async outbox(operation: OperationOf<'outbox'>, origin: string, turn: Turn | undefined): Promise<void> {
    const { index, body, contentType } = operation;
    const { name, vm } = this.deps.record;
    // If the agent restarted while the message was set aside, its handler runs again, and publishes these a second time.
    if (turn && index < (asideAt(vm, turn.cause.position)?.published ?? 0)) return;
    const prefix = `${vm.uid}-${origin}-`;
    // A repeat is skipped here. The stream would drop a recent one too, but only after its subscribers had heard it.
    const lastId = await this.deps.bus.outbox.lastId(name);
    if (lastId?.startsWith(prefix) && Number(lastId.slice(prefix.length)) >= index) return;
    const headers: HeaderList = [[HEADER.id, prefix + String(index)], ...generationHeaders(vm.generation)];
    if (contentType !== undefined) headers.push([HEADER.contentType, contentType]);
    if (turn?.cause.traceparent !== undefined) headers.push([HEADER.traceparent, turn.cause.traceparent]);
    await this.#writeOutbox(Buffer.from(body, 'base64'), headers, prefix + String(index));
  }

  /** Publishes new log text. Skips text that is already published, which a restored guest offers again. */
  async log({ from, end, text }: Report['log']): Promise<void> {
    if (text === '') return;
    const { bus, record } = this.deps;
    const { uid } = record.vm;
    const run = runOf(record.vm);
    if (this.#logged?.uid !== uid || this.#logged.run !== run) {
      const last = await bus.logs.last(uid);
      this.#logged = { uid, run, end: last?.run === run ? last.end : 0, write: bus.logs.writer(uid) };
    }
    const logged = this.#logged;
    const start = end - text.length;
    const dropped = start - Math.max(logged.end, from);
    let gap = dropped > 0 ? `\n[torpor] ${dropped} characters were dropped.\n` : '';
    for (let at = Math.max(start, logged.end); at < end; at = logged.end, gap = '') {
      let piece = text.slice(at - start, at - start + LIMITS.logPieceCharacters);
      // A piece must not end in the middle of a surrogate pair.
      if (piece.length > 1 && /[\ud800-\udbff]$/.test(piece)) piece = piece.slice(0, -1);
      await logged.write({ format: 1, run, end: at + piece.length, text: gap + piece });
      logged.end = at + piece.length;
    }
  }
}
