// Neither V8's generator nor OpenSSL's can be reseeded from JavaScript, and forks would draw the same numbers from
// them. So these functions are replaced by ones that draw from the kernel, which is reseeded at every restore.
import crypto from 'node:crypto';
import { openSync, readSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';

const source = openSync('/dev/urandom', 'r');
/** Only for `Math.random`, which is called too often to ask the kernel each time. */
const pool = new Uint32Array(512);
let used = pool.length;

export function reseed(): void {
  used = pool.length;
}

export function replaceGenerators(): void {
  const { randomBytes, randomFill, randomFillSync, randomInt } = crypto;
  const randomUUID = (): string => {
    const bytes = fill(Buffer.alloc(16));
    bytes.writeUInt8(0x40 | (bytes.readUInt8(6) & 0x0f), 6);
    bytes.writeUInt8(0x80 | (bytes.readUInt8(8) & 0x3f), 8);
    return bytes.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
  };
  Math.random = () => {
    if (used === pool.length) {
      fill(pool);
      used = 0;
    }
    return ((pool[used++] ?? 0) * 2 ** 21 + ((pool[used++] ?? 0) >>> 11)) / 2 ** 53;
  };
  Object.assign(crypto, {
    randomUUID,
    randomBytes: redrawn(randomBytes, (bytes) => fill(bytes as Buffer)),
    randomFill: redrawn(randomFill, fillPart),
    randomFillSync: redrawn(randomFillSync, fillPart),
    randomInt: redrawn(randomInt, (_, [first = 0, second]) =>
      second === undefined ? integer(0, first) : integer(first, second),
    ),
  });
  const web = crypto.webcrypto;
  const getRandomValues = web.getRandomValues.bind(web);
  Object.assign(web, {
    randomUUID,
    getRandomValues: redrawn(getRandomValues, (array) => fill(array as Uint8Array)),
  });
  syncBuiltinESMExports();
}

/** The original checks the arguments, and calls back if it is asked to. Then its result is drawn again. */
function redrawn(
  original: unknown,
  redraw: (result: unknown, numbers: (number | undefined)[]) => unknown,
): unknown {
  const draw = original as (...args: unknown[]) => unknown;
  return (...args: unknown[]): unknown => {
    const numbers = args.map((argument) => (typeof argument === 'number' ? argument : undefined));
    const last = args.at(-1);
    if (typeof last !== 'function') return redraw(draw(...args), numbers);
    const callback = last as (error: unknown, result?: unknown) => void;
    return draw(...args.slice(0, -1), (error: unknown, result: unknown) => {
      if (error) callback(error);
      else callback(null, redraw(result, numbers));
    });
  };
}

function fillPart(target: unknown, [, offset = 0, count]: (number | undefined)[]): unknown {
  const view = ArrayBuffer.isView(target) ? target : new Uint8Array(target as ArrayBuffer);
  const unit = 'BYTES_PER_ELEMENT' in view ? Number(view.BYTES_PER_ELEMENT) : 1;
  const start = Math.floor(offset * unit);
  fill(
    new Uint8Array(
      view.buffer,
      view.byteOffset + start,
      count === undefined ? view.byteLength - start : count * unit,
    ),
  );
  return target;
}

function fill<T extends NodeJS.ArrayBufferView>(view: T): T {
  for (let at = 0; at < view.byteLength;) at += readSync(source, view, at, view.byteLength - at, null);
  return view;
}

/** Draws again where a remainder would favour the low numbers. */
function integer(least: number, end: number): number {
  const range = end - least;
  for (;;) {
    const drawn = fill(Buffer.alloc(6)).readUIntBE(0, 6);
    if (drawn < 2 ** 48 - (2 ** 48 % range)) return least + (drawn % range);
  }
}
