// Writes HTTP/1 responses. They have no header that an agent does not need, as each costs time at a wake.
import { STATUS_CODES } from 'node:http';
import type { HeaderList } from '../../../schemas/values/headers.js';
import type { Request } from './request-reader.js';

export const CONTINUE = Buffer.from('HTTP/1.1 100 Continue\r\n\r\n');

/** Each header's value is its bytes, as Latin-1. */
export function responseHead(status: number, headers: HeaderList): Buffer {
  const lines = headers.map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.from(`HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}\r\n${lines.join('')}\r\n`, 'latin1');
}

/** Starts a response that is a stream of lines. In HTTP/1.0 it has no chunks, and ends with its connection. */
export function streamHead({ isHttp10 }: Request): Buffer {
  const framing: HeaderList[number] = isHttp10 ? ['Connection', 'close'] : ['Transfer-Encoding', 'chunked'];
  return responseHead(200, [['Content-Type', 'application/x-ndjson'], framing]);
}

export function streamLine({ isHttp10 }: Request, line: string): Buffer {
  const text = `${line}\n`;
  return Buffer.from(isHttp10 ? text : `${Buffer.byteLength(text).toString(16)}\r\n${text}\r\n`);
}
