import { TorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { HEADER, type HeaderList, HTTP_TOKEN, PROXY_HEADERS } from '../../../../schemas/values/headers.js';
import type { Generation } from '../../../../schemas/values/views.js';

/** An agent is not given a sender's headers that are addressed to a host, or that a host sets itself. */
const OWN = new Set(
  [
    ...PROXY_HEADERS,
    HEADER.id,
    HEADER.attempt,
    HEADER.replay,
    HEADER.parts,
    HEADER.sender,
    HEADER.signature,
    HEADER.ifMissing,
    HEADER.user,
  ].map((name) => name.toLowerCase()),
);
/** Nor is an agent given a sender's generation, the server's headers, or those that change how HTTP is read. */
const RESERVED =
  /^(nats-.*|torpor-generation.*|connection|keep-alive|content-(length|encoding)|transfer-encoding|te|trailer|upgrade)$/i;

/** The sender's headers as HTTP can carry them. Values go as their UTF-8 bytes. */
export function headersForAgent(headers: HeaderList): HeaderList {
  const passed = headers
    .filter(([name]) => HTTP_TOKEN.test(name) && !OWN.has(name.toLowerCase()) && !RESERVED.test(name))
    .map(([name, value]): [string, string] => [name, httpValue(value)]);
  // HTTP adds 4 bytes to each header: ": " and the line's end.
  const bytes = passed.reduce((sum, [name, value]) => sum + name.length + value.length + 4, 0);
  if (bytes <= LIMITS.messageHeaderBytes) return passed;
  const message = `The headers have ${bytes} bytes, and the limit is ${LIMITS.messageHeaderBytes}. Move data to the body.`;
  throw new TorporError('too_large', message);
}

function httpValue(value: string): string {
  const bytes = Buffer.from(value).toString('latin1');
  return bytes.replace(/[^\t -~\x80-\xff]/g, ' ');
}

export function generationHeaders(generation: Generation | null | undefined): HeaderList {
  if (!generation) return [];
  return [
    [HEADER.generation, generation.token],
    [HEADER.generationCounter, String(generation.counter)],
  ];
}
