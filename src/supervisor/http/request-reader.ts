// Reads HTTP/1 requests from the bytes of one connection. It is not node:http, because the guest keeps each request
// until it is answered, and so must be told exactly how many bytes that request had.
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { ByteCollector } from '../byte-collector.js';

const MAX_HEAD_BYTES = 16 * 1024;
/** No call takes a larger body. */
const MAX_BODY_BYTES = LIMITS.replyBytes;
/** A body's chunks may take this much with their framing. */
const MAX_CHUNKED_BYTES = 4 * MAX_BODY_BYTES;
const REQUEST_LINE = /^([A-Z]+) ([^ ]+) HTTP\/1\.([01])$/;
const HEADER_LINE = /^([\w!#$%&'*+.^`|~-]+):(.*)$/s;
/** No other header is kept, as each takes far more memory than its bytes. */
const USED_HEADERS = [
  'connection',
  'content-length',
  'content-type',
  'expect',
  'torpor-id',
  'transfer-encoding',
] as const;

type Headers = Map<(typeof USED_HEADERS)[number], string>;

export interface Request {
  method: string;
  target: string;
  headers: Headers;
  /** Undefined if it is larger than any call takes. */
  body: Buffer | undefined;
  isHttp10: boolean;
  /** The connection ends with this request. */
  isLast: boolean;
  /** Why it could not be read. */
  refusal?: TorporError;
}

/** The parser gives control back whenever it needs more bytes. */
type Parsing<T> = Generator<undefined, T>;

export class RequestReader {
  /** The first request has asked for "100 Continue", and has not got it. */
  expectsContinue = false;
  #kept = new ByteCollector();
  #at = 0;
  #parsing = this.#parse();
  #first: Request | undefined;

  get keptBytes(): number {
    return this.#kept.length;
  }

  /** Whether more has been sent behind the first request. */
  get isPipelined(): boolean {
    return this.#first !== undefined && this.#at < this.#kept.length;
  }

  /** The oldest request that is not answered, once all of it has come. */
  get first(): Request | undefined {
    return (this.#first ??= this.#parsing.next().value);
  }

  add(bytes: Buffer): void {
    this.#kept.add(bytes);
  }

  /** Gives up on the request that is being read. */
  refuse(refusal: TorporError): void {
    this.#first ??= unreadable(refusal);
  }

  /** Drops the first request, and returns its size. */
  shift(): number {
    const size = this.#at;
    this.#kept.drop(size);
    this.#at = 0;
    this.#first = undefined;
    this.expectsContinue = false;
    this.#parsing = this.#parse();
    return size;
  }

  *#parse(): Parsing<Request> {
    try {
      let line = '';
      while (line === '') line = yield* this.#line(MAX_HEAD_BYTES);
      const [, method, target, minor] = REQUEST_LINE.exec(line) ?? [];
      if (method === undefined || target === undefined) throw notHttp('its first line is wrong');
      const headers = yield* this.#headers(MAX_HEAD_BYTES);
      this.expectsContinue = headers.get('expect')?.toLowerCase() === '100-continue';
      const body = yield* this.#body(headers);
      this.expectsContinue = false;
      const isHttp10 = minor === '0';
      // The rest of a body that is too large is not read, and the response to HEAD is not one that its sender expects.
      const isLast =
        isHttp10 || !body || method === 'HEAD' || /\bclose\b/i.test(headers.get('connection') ?? '');
      return { method, target: Buffer.from(target, 'latin1').toString(), headers, body, isHttp10, isLast };
    } catch (error) {
      if (!(error instanceof TorporError)) throw error;
      return unreadable(error);
    }
  }

  *#headers(byOffset: number): Parsing<Headers> {
    const headers: Headers = new Map();
    for (let line; (line = yield* this.#line(byOffset)) !== '';) {
      const [, given, value] = HEADER_LINE.exec(line) ?? [];
      if (given === undefined || value === undefined) throw notHttp('a header is wrong');
      const lowerCase = given.toLowerCase();
      const name = USED_HEADERS.find((used) => used === lowerCase);
      if (name === undefined) continue;
      const earlier = name === 'content-type' ? undefined : headers.get(name);
      // `join` makes one flat string. Concatenation would keep a node in memory for each repeat of the header.
      headers.set(name, earlier === undefined ? value.trim() : [earlier, value.trim()].join(', '));
    }
    return headers;
  }

  *#body(headers: Headers): Parsing<Buffer | undefined> {
    const coding = headers.get('transfer-encoding');
    const length = headers.get('content-length');
    if (coding !== undefined) {
      if (coding.toLowerCase() !== 'chunked' || length !== undefined)
        throw notHttp('its Transfer-Encoding is wrong');
      return yield* this.#chunks();
    }
    if (!/^\d+$/.test(length ?? '0')) throw notHttp('its Content-Length is wrong');
    const size = Number(length ?? 0);
    return size > MAX_BODY_BYTES ? undefined : Buffer.from(yield* this.#bytes(size));
  }

  *#chunks(): Parsing<Buffer | undefined> {
    for (const body = new ByteCollector(); this.#at < MAX_CHUNKED_BYTES;) {
      const digits = /^[\da-f]+(?=[; \t]|$)/i.exec(yield* this.#line(this.#at + MAX_HEAD_BYTES))?.[0];
      if (digits === undefined) throw notHttp("a chunk's size is wrong");
      const size = Number.parseInt(digits, 16);
      if (size === 0) {
        yield* this.#headers(this.#at + MAX_HEAD_BYTES);
        return body.bytes;
      }
      if (body.length + size > MAX_BODY_BYTES) break;
      body.add(yield* this.#bytes(size));
      if ((yield* this.#line(this.#at + MAX_HEAD_BYTES)) !== '')
        throw notHttp('a chunk is longer than its size');
    }
    return undefined;
  }

  /** The line must end before `byOffset`. */
  *#line(byOffset: number): Parsing<string> {
    for (let from = this.#at; ; yield) {
      const { bytes } = this.#kept;
      const end = bytes.subarray(0, byOffset).indexOf('\n', from);
      if (end !== -1) {
        const line = bytes.toString('latin1', this.#at, end);
        this.#at = end + 1;
        return line.endsWith('\r') ? line.slice(0, -1) : line;
      }
      if (bytes.length >= byOffset)
        throw new TorporError('too_large', `The headers are over the limit of ${MAX_HEAD_BYTES} bytes.`);
      from = bytes.length;
    }
  }

  *#bytes(size: number): Parsing<Buffer> {
    while (this.#kept.length < this.#at + size) yield;
    this.#at += size;
    return this.#kept.bytes.subarray(this.#at - size, this.#at);
  }
}

function notHttp(why: string): TorporError {
  return new TorporError('invalid_request', `The request is not HTTP/1: ${why}.`);
}

function unreadable(refusal: TorporError): Request {
  return {
    method: '',
    target: '',
    headers: new Map(),
    body: undefined,
    isHttp10: false,
    isLast: true,
    refusal,
  };
}
