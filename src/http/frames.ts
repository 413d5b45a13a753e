// Finds the frames in one direction of a WebSocket (RFC 6455), to tell messages from pings. No message is gathered or
// decoded, so one can have any size and any extension.

export const OPCODE = { close: 8, ping: 9, pong: 10 } as const;
const MAX_CONTROL_BYTES = 125;

/** A whole control frame with its unmasked payload, or else some bytes of a message. */
export interface Piece {
  bytes: Buffer;
  control?: { opcode: number; payload: Buffer };
}

export class FrameSplitter {
  /** The start of a header or of a control frame. */
  #unfinished: Buffer = Buffer.alloc(0);
  #payloadLeft = 0;

  /** Whether the pieces so far end with a whole frame, so that another frame can be put after them. */
  get isBetweenFrames(): boolean {
    return this.#payloadLeft === 0;
  }

  *split(chunk: Buffer): Generator<Piece> {
    let rest = this.#unfinished.length > 0 ? Buffer.concat([this.#unfinished, chunk]) : chunk;
    while (rest.length > 0) {
      if (this.isBetweenFrames) {
        const header = readFrameHeader(rest);
        if (!header) break;
        const { opcode, headerBytes, payloadBytes, mask } = header;
        const frameBytes = headerBytes + payloadBytes;
        if (opcode >= OPCODE.close && payloadBytes <= MAX_CONTROL_BYTES) {
          if (rest.length < frameBytes) break;
          const payload = rest
            .subarray(headerBytes, frameBytes)
            .map((byte, at) => byte ^ (mask[at % 4] ?? 0));
          yield { bytes: rest.subarray(0, frameBytes), control: { opcode, payload: Buffer.from(payload) } };
          rest = rest.subarray(frameBytes);
          continue;
        }
        this.#payloadLeft = frameBytes;
      }
      const bytes = rest.subarray(0, Math.min(this.#payloadLeft, rest.length));
      this.#payloadLeft -= bytes.length;
      rest = rest.subarray(bytes.length);
      yield { bytes };
    }
    this.#unfinished = Buffer.from(rest);
  }
}

/** A control frame as a server sends it. */
export function controlFrame(opcode: number, payload: Buffer): Buffer {
  return Buffer.concat([Buffer.of(0x80 | opcode, payload.length), payload]);
}

/** Gives undefined until the header is whole. */
export function readFrameHeader(
  bytes: Buffer,
): { opcode: number; headerBytes: number; payloadBytes: number; mask: Buffer } | undefined {
  const [first = 0, second = 0] = bytes;
  const length = second & 0x7f;
  const maskAt = length === 127 ? 10 : length === 126 ? 4 : 2;
  const headerBytes = maskAt + (second & 0x80 ? 4 : 0);
  if (bytes.length < headerBytes) return undefined;
  const payloadBytes =
    length === 127 ? Number(bytes.readBigUInt64BE(2)) : length === 126 ? bytes.readUInt16BE(2) : length;
  return { opcode: first & 0x0f, headerBytes, payloadBytes, mask: bytes.subarray(maskAt, headerBytes) };
}
