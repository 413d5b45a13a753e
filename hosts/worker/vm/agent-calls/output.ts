import { LogRecord } from '../../../../schemas/records/agent.js';
import { TorporError } from '../../../../schemas/errors.js';
import { HEADER, type HeaderList, headerValue } from '../../../../schemas/values/headers.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import { encodeJson, lastMessage } from '../../../../src/bus/storage/messages.js';
import { Outbox } from '../../../../src/bus/repositories/outbox.js';
import { Share } from '../../../../src/bus/storage/share.js';
import { STREAM } from '../../../../src/bus/streams/definitions.js';
import { subjects } from '../../../../src/bus/streams/subjects.js';
import { runOf } from '../../../../src/lifecycle/transitions/vm.js';
import type { OperationOf, Report } from '../../../../schemas/guest/agent-requests.js';
import type { Services } from '../../services.js';
import { generationHeaders } from '../messages/agent-headers.js';
import type { Ledger } from '../owned-record.js';
import type { Turn } from '../messages/turn.js';

/** Publishes what an agent says besides its answers: chunks, outbox messages and its log. */
export class Output {
  readonly #streamed = new WeakMap<Turn, { chunks: number; bytes: number }>();
  readonly #chunks: Share;
  readonly #outbox: Outbox;
  #logged: { uid: string; run: number; end: number; share: Share } | undefined;

  constructor(
    private readonly services: Services,
    private readonly ledger: Ledger,
  ) {
    this.#chunks = new Share(services.bus, 'chunks', subjects.chunks(ledger.name));
    this.#outbox = new Outbox(services.bus, ledger.name);
  }

  async chunk({ index, attempt, body }: OperationOf<'chunk'>, turn: Turn): Promise<void> {
    const { name, vm } = this.ledger;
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
    await this.#chunks.appendOverOldest(subjects.chunk(name, turn.cause.id), data, headers, id);
  }

  /** `origin` is the same for the same call of every attempt, and with the index makes the message's id. */
  async outbox(
    { index, body, contentType }: OperationOf<'outbox'>,
    origin: string,
    turn: Turn | undefined,
  ): Promise<void> {
    const { bus } = this.services;
    const { name, vm } = this.ledger;
    const prefix = `${vm.uid}-${origin}-`;
    // The stream would drop a recent repeat, but only after its subscribers had heard it.
    const last = await lastMessage(bus, STREAM.outbox, subjects.outbox(name));
    const lastId = headerValue(last?.headers ?? [], HEADER.id);
    if (lastId?.startsWith(prefix) && Number(lastId.slice(prefix.length)) >= index) return;
    const headers: HeaderList = [[HEADER.id, prefix + String(index)], ...generationHeaders(vm.generation)];
    if (contentType !== undefined) headers.push([HEADER.contentType, contentType]);
    if (turn?.cause.traceparent !== undefined) headers.push([HEADER.traceparent, turn.cause.traceparent]);
    await this.#outbox.publish(Buffer.from(body, 'base64'), headers, prefix + String(index));
  }

  /** A guest that woke offers again what was published after its snapshot, and that is left out. */
  async log({ from, end, text }: Report['log']): Promise<void> {
    if (text === '') return;
    const { bus } = this.services;
    const [{ uid }, run] = [this.ledger.vm, runOf(this.ledger.vm)];
    if (this.#logged?.uid !== uid || this.#logged.run !== run) {
      const last = await lastMessage(bus, STREAM.logs, subjects.log(uid));
      const record = last && parseStored(LogRecord, last.data, 'log');
      const share = new Share(bus, 'logs', subjects.log(uid));
      this.#logged = { uid, run, end: record?.run === run ? record.end : 0, share };
    }
    const logged = this.#logged;
    const start = end - text.length;
    const dropped = start - Math.max(logged.end, from);
    let gap = dropped > 0 ? `\n[torpor] ${dropped} characters were dropped.\n` : '';
    for (let at = Math.max(start, logged.end); at < end; at = logged.end, gap = '') {
      let piece = text.slice(at - start, at - start + LIMITS.logPieceCharacters);
      if (piece.length > 1 && /[\ud800-\udbff]$/.test(piece)) piece = piece.slice(0, -1);
      const record: LogRecord = { format: 1, run, end: at + piece.length, text: gap + piece };
      await logged.share.appendOverOldest(
        subjects.log(uid),
        encodeJson(record),
        [],
        `${uid}-${run}-${record.end}`,
      );
      logged.end = record.end;
    }
  }
}
