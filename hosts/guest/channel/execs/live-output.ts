import { LIMITS } from '../../../../schemas/limits.js';
import type { LiveResponse } from '../../../../schemas/requests/live-exec.js';
import { distance, ProtocolError } from '../../../../schemas/tunnel/packets.js';
import { ByteCollector } from '../../../../src/supervisor/byte-collector.js';
import type { Note } from './note.js';

/** How far the guest may be ahead of the client. */
export const LIVE_WINDOW_BYTES = 4 * LIMITS.livePieceBytes;
/** Output that changes between stdout and stderr all the time reaches this before it fills the window. */
const MAX_PIECES = 1024;

interface Piece {
  stream: 'stdout' | 'stderr';
  firstFrame: number;
  lastFrame: number;
  offset: number | null;
  data: ByteCollector;
}

/**
 * The output of a live exec that its client has not confirmed, in pieces. Frames that wait are joined, so that many
 * small writes do not cost a request each. The first piece may have been given out, so it never grows, and the note
 * says where it ends. The next worker thus gives out the same bytes under the same index.
 */
export class LiveOutput {
  /** A frame has been refused, so the guest must send again from there. */
  isBehind = false;
  readonly #pieces: Piece[] = [];
  #unreadBytes = 0;
  /** The offset of the next byte to come. */
  #nextOffset: number | null;

  constructor(private readonly note: Note) {
    this.#nextOffset = note.offset;
  }

  get isEmpty(): boolean {
    return this.#pieces.length === 0;
  }

  /** Whether the piece with the note's `readIndex` has come in full. */
  get hasPiece(): boolean {
    const [first] = this.#pieces;
    return first !== undefined && first.lastFrame === (this.note.pieceEnd ?? first.lastFrame);
  }

  get piece(): LiveResponse['output'] {
    const [first] = this.#pieces;
    if (!first || !this.hasPiece) return undefined;
    const { stream, data, offset } = first;
    return { stream, data: data.bytes.toString('base64'), ...(offset !== null && { offset }) };
  }

  /** Where the unconfirmed output starts. `frame` is undefined if there is none. */
  get start(): { frame: number | undefined; offset: number | null } {
    const [first] = this.#pieces;
    return { frame: first?.firstFrame, offset: first ? first.offset : this.#nextOffset };
  }

  /** Returns false if there is no room for it. */
  add(stream: Piece['stream'], data: Buffer, frame: number): boolean {
    if (data.length === 0) return true;
    if (this.note.isAbandoned) {
      this.note.hasLostOutput = true;
      return true;
    }
    if (this.#unreadBytes + data.length > LIVE_WINDOW_BYTES)
      throw new ProtocolError('a stream was sent more than its window');
    let piece = this.#pieceToJoin(stream, data.length, frame);
    if (!piece) {
      this.isBehind ||= this.#pieces.length >= MAX_PIECES;
      if (this.#pieces.length >= MAX_PIECES) return false;
      const offset = this.#nextOffset;
      piece = { stream, firstFrame: frame, lastFrame: frame, offset, data: new ByteCollector() };
      this.#pieces.push(piece);
    }
    piece.data.add(data);
    piece.lastFrame = frame;
    this.#unreadBytes += data.length;
    if (this.#nextOffset !== null) this.#nextOffset += data.length;
    return true;
  }

  /** The output of an attached process goes on from this offset. */
  moveTo(offset: number): void {
    if (offset < 0) throw new ProtocolError('an offset is negative');
    if (offset > (this.#nextOffset ?? offset)) this.note.hasLostOutput = true;
    this.#nextOffset = offset;
  }

  /** The client has the first piece. */
  confirm(): void {
    const bytes = this.#pieces.shift()?.data.length ?? 0;
    this.#unreadBytes -= bytes;
    this.note.readBytes += bytes;
    this.note.readIndex++;
    this.note.pieceEnd = this.#pieces[0]?.lastFrame ?? null;
  }

  dropAll(): void {
    if (this.#pieces.splice(0).length > 0) this.note.hasLostOutput = true;
  }

  #pieceToJoin(stream: Piece['stream'], bytes: number, frame: number): Piece | undefined {
    const last = this.#pieces.at(-1);
    const { pieceEnd } = this.note;
    if (last?.stream !== stream || last.data.length + bytes > LIMITS.livePieceBytes) return undefined;
    if (last.offset !== null && last.offset + last.data.length !== this.#nextOffset) return undefined;
    return this.#pieces.length > 1 || (pieceEnd !== null && distance(pieceEnd, frame) >= 0)
      ? last
      : undefined;
  }
}
