import { createHash } from 'node:crypto';
import { HEADER } from '../../../schemas/values/headers.js';
import type { Content } from '../stored.js';
import { PREFIX } from '../streams/subjects.js';

export type Request = Content & { subject: string };

/** What a signature covers: the time, the subject, the body and every header of Torpor's. docs/protocol.md has the format. */
export function signedText({ subject, data, headers }: Request, timeMs: number): Buffer {
  const own = headers
    .map(([name, value]) => `${name.toLowerCase()}:${value.trim()}`)
    .filter((line) => line.startsWith('torpor-') && !line.startsWith(`${HEADER.signature.toLowerCase()}:`));
  const usualSubject = subject.startsWith(PREFIX.urgent) ? subject.slice(PREFIX.urgent.length) : subject;
  const digest = createHash('sha256').update(data).digest('hex');
  return Buffer.from([timeMs, usualSubject, digest, ...own.sort()].join('\n'));
}
