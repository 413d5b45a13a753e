// Turns the bytes that an agent writes into its log. The same bytes give the same text at the same offsets, so a worker
// can tell which part an earlier worker has stored.
import { OUTPUT } from '../../schemas/guest/relay.js';
import type { LogPosition } from '../../schemas/guest/supervisor-state.js';
import type { Redactor } from './redactor.js';

const TAIL_CHARACTERS = 1000;
/** The start of a UTF-8 sequence, as Latin-1. */
const HALF_CHARACTER = /(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})$/;

const streams = (isCut: boolean): LogPosition['streams'] => [
  { rest: '', isCut },
  { rest: '', isCut },
];

export const FIRST_POSITION: LogPosition = { offset: 0, end: 0, streams: streams(false), tail: '' };

export interface Piece {
  stream: number;
  /** Where it starts in the agent's output. It is past the position's if the guest has dropped some. */
  offset: number;
  bytes: Buffer;
}

/** `text` ends at the new position. `redactor` has learnt the secrets' bytes as Latin-1. */
export function appendToLog(
  before: LogPosition,
  { stream, offset, bytes }: Piece,
  redactor: Redactor,
): { position: LogPosition; text: string } {
  const position = structuredClone(before);
  if (offset > position.offset) {
    position.end += offset - position.offset + restOf(position).length;
    position.streams = streams(true);
  }
  position.offset = offset + bytes.length;
  let text: string;
  if (stream === OUTPUT.note) {
    const rest = restOf(position);
    const isLineOpen = !/(^|\n)$/.test(position.tail + rest);
    text = `${rest}${isLineOpen ? '\n' : ''}${bytes.toString()}`;
    position.streams = streams(false);
    position.tail = '';
  } else {
    text = takeSafe(position.streams[stream === OUTPUT.stdout ? 0 : 1], bytes, redactor);
    position.tail = (position.tail + text).slice(-TAIL_CHARACTERS);
  }
  position.end += text.length;
  return { position, text };
}

/** The part of a piece of the log, which ends at the offset `end`, that comes after `offset`. */
export function textAfter({ end, text }: { end: number; text: string }, offset: number): string {
  return text.slice(Math.max(0, offset - (end - text.length)));
}

/** For an agent that has ended: the last that it wrote. */
export function tailOf(position: LogPosition): string {
  return (position.tail + restOf(position)).trim().slice(-TAIL_CHARACTERS);
}

function takeSafe(stream: LogPosition['streams'][number], bytes: Buffer, redactor: Redactor): string {
  const whole = stream.rest + bytes.toString('latin1');
  const mended = stream.isCut ? redactor.redactCutStart(whole) : whole;
  stream.rest = whole;
  if (mended === undefined) return '';
  const [safe, rest] = redactor.split(mended);
  const half = HALF_CHARACTER.exec(safe.slice(-3))?.[0] ?? '';
  Object.assign(stream, { rest: half + rest, isCut: false });
  return decode(safe.slice(0, safe.length - half.length));
}

/** The rest of a stream that was cut may be the middle of a secret. */
function restOf(position: LogPosition): string {
  return position.streams.map(({ rest, isCut }) => (isCut ? '' : decode(rest))).join('');
}

function decode(latin1: string): string {
  return Buffer.from(latin1, 'latin1').toString();
}
