// Guards the MCP library's input. The library ends the session at a line that is too long, and puts no limit on the
// time that it spends validating a request with very many values.
import { Transform } from 'node:stream';
import { ErrorCode } from '@modelcontextprotocol/sdk/types.js';
import { MIB } from '../../../schemas/limits.js';
import { exceededLimit } from '../../../schemas/parsing/json-bounds.js';

/** The longest line, including its line break. This is the MCP library's own limit. */
const MAX_LINE_BYTES = 10 * MIB;
const NEWLINE = 0x0a;
/** Clients write a request's id among the short fields before or after its `params`, so only a line's two ends are searched. */
const EDGE_BYTES = 1024;
const ID = /"id"\s*:\s*(-?\d{1,15}|"[\w .:/-]*")/.source;
const ID_AT_START = new RegExp(`^\\s*\\{[^{]*?${ID}`);
const ID_AT_END = new RegExp(`${ID}[^{}]*\\}\\s*$`);

/** Passes on each line that is within the limits. For any other, it writes an error to `output`. */
export function boundedInput(output: NodeJS.WritableStream): Transform {
  let pieces: Buffer[] = [];
  let bytes = 0;
  let tail = Buffer.alloc(0);
  return new Transform({
    transform(data: Buffer, _encoding, done) {
      for (let start = 0, end; start < data.length; start = end) {
        end = data.indexOf(NEWLINE, start) + 1 || data.length;
        const piece = data.subarray(start, end);
        if (bytes <= MAX_LINE_BYTES) pieces.push(piece);
        bytes += piece.length;
        tail = Buffer.concat([tail, piece.subarray(-EDGE_BYTES)]).subarray(-EDGE_BYTES);
        if (piece.at(-1) !== NEWLINE) continue;
        const line = Buffer.concat(pieces);
        const excess =
          bytes > MAX_LINE_BYTES
            ? `is over the limit of ${MAX_LINE_BYTES / MIB} MiB, so send less at a time`
            : exceededLimit(line);
        if (excess === undefined) this.push(line);
        else output.write(refusal(line.subarray(0, EDGE_BYTES), tail, excess));
        pieces = [];
        bytes = 0;
        tail = Buffer.alloc(0);
      }
      done();
    },
  });
}

function refusal(head: Buffer, tail: Buffer, excess: string): string {
  const [, id = 'null'] = ID_AT_START.exec(head.toString()) ?? ID_AT_END.exec(tail.toString()) ?? [];
  const error = { code: ErrorCode.InvalidRequest, message: `too_large: The request ${excess}.` };
  return `{"jsonrpc":"2.0","id":${id},"error":${JSON.stringify(error)}}\n`;
}
