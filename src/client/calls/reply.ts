import { ErrorBody, TorporError } from '../../../schemas/errors.js';
import { HEADER, headerValue } from '../../../schemas/values/headers.js';
import { parseJson } from '../../../schemas/parsing/parse.js';
import { Generation } from '../../../schemas/values/views.js';
import type { Heard } from '../../bus/submit.js';

/** An agent's answer. */
export interface Reply {
  id: string;
  data: Uint8Array;
  contentType: string | undefined;
  /** The run of the VM that answered. */
  generation: Generation;
  /** Counted from 1. */
  attempt: number;
  traceparent: string | undefined;
  text(): string;
  json(): unknown;
}

/** Throws the error that a failure carries. */
export function toReply(id: string, { headers, data }: Heard): Reply {
  const header = (name: string): string | undefined => headerValue(headers, name);
  if (header(HEADER.error) !== undefined)
    throw new TorporError(parseJson(ErrorBody, data, 'failure reply', 'internal'));
  const text = (): string => new TextDecoder().decode(data);
  return {
    id,
    data,
    contentType: header(HEADER.contentType),
    generation: Generation.parse({
      token: header(HEADER.generation),
      counter: Number(header(HEADER.generationCounter)),
    }),
    attempt: Number(header(HEADER.attempt)),
    traceparent: header(HEADER.traceparent),
    text,
    json: (): unknown => JSON.parse(text()),
  };
}
