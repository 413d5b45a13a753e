import { HEADER, headerValue } from '../../../schemas/values/headers.js';
import type { Bus } from '../../bus/bus.js';
import { follow } from '../../bus/storage/follow.js';
import { STREAM } from '../../bus/streams/definitions.js';
import { subjects } from '../../bus/streams/subjects.js';

/** Part of an answer. After a retry or a recovery the index goes back, and what had that index or a later one is void. */
export interface Chunk {
  index: number;
  attempt: number;
  data: Uint8Array;
  text(): string;
}

/** Passes on each chunk while `answered` is pending, and all that are left before it returns. */
export function withChunks<T>(
  bus: Bus,
  vm: string,
  id: string,
  onChunk: (chunk: Chunk) => unknown,
  answered: Promise<T>,
): Promise<T> {
  return follow(
    bus,
    { stream: STREAM.chunks, subject: subjects.chunk(vm, id), until: answered },
    ({ headers, data }) =>
      onChunk({
        index: Number(headerValue(headers, HEADER.index)),
        attempt: Number(headerValue(headers, HEADER.attempt)),
        data,
        text: () => new TextDecoder().decode(data),
      }),
  );
}
