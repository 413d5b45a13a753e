// CloudEvents over HTTP. In every mode the agent gets one event in structured JSON.
import { isUtf8 } from 'node:buffer';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parse.js';
import { Payload } from './payload.js';
import {
  anyMatch,
  type Arrival,
  type Incoming,
  mediaTypeOf,
  type Provider,
  unsupportedType,
} from './provider.js';

const BATCH_EVENTS = 1000;

const Attributes = z.object({
  specversion: z.literal('1.0'),
  id: z.string().min(1),
  source: z.string().min(1),
  type: z.string().min(1),
  traceparent: z.string().nullish(),
});

export const cloudevents: Provider = {
  authenticate(request, secrets) {
    const given =
      /^bearer +(\S+)$/i.exec(request.header('Authorization') ?? '')?.[1] ??
      request.query.get('access_token') ??
      '';
    if (anyMatch([given], secrets)) return () => true;
    throw new TorporError(
      'unauthenticated',
      'The token is missing or wrong. Send it as "Authorization: Bearer TOKEN", or as access_token in the URL.',
    );
  },
  read(request, body) {
    const mediaType = mediaTypeOf(request);
    if (mediaType === 'application/cloudevents+json') return [arrivalOf(Payload.parse(body))];
    if (mediaType === 'application/cloudevents-batch+json') {
      const batch = Payload.parse(body);
      parse(z.array(Attributes).max(BATCH_EVENTS), batch.at(''), 'batch of events');
      return batch.items().map(arrivalOf);
    }
    if (mediaType.startsWith('application/cloudevents') || request.header('ce-specversion') === undefined)
      throw unsupportedType(
        'Send application/cloudevents+json, application/cloudevents-batch+json, or the headers ce-specversion, ce-id, ce-source and ce-type.',
      );
    return [arrivalOf(fromBinary(request, body))];
  },
};

function arrivalOf(payload: Payload): Arrival {
  const { id, source, type, traceparent } = parse(Attributes, payload.at(''), 'event');
  return { id: JSON.stringify([source, id]), type, payload, traceparent: traceparent ?? undefined };
}

function fromBinary(request: Incoming, body: Buffer): Payload {
  const names = request.headerNames.filter((name) => /^ce-(?!data$)[a-z0-9]+$/.test(name));
  const event = {
    ...Object.fromEntries(names.map((name) => [name.slice(3), decodeHeader(request.header(name) ?? '')])),
    datacontenttype: request.header('Content-Type'),
  };
  const mediaType = mediaTypeOf(request);
  if (body.length === 0) return Payload.of(event);
  if (/[/+]json$/.test(mediaType)) {
    // Joined as bytes, so that no number is rounded.
    const start = `${JSON.stringify(event).slice(0, -1)},"data":`;
    return Payload.parse(Buffer.concat([Buffer.from(start), Payload.parse(body).bytes, Buffer.from('}')]));
  }
  const isText = /^text\/|[/+]xml$|form-urlencoded$/.test(mediaType) && isUtf8(body);
  return Payload.of({
    ...event,
    ...(isText ? { data: body.toString() } : { data_base64: body.toString('base64') }),
  });
}

/** Some SDKs do not percent-encode, so what cannot be decoded stands as it is. */
function decodeHeader(value: string): string {
  const bare = /^".*"$/.test(value) ? value.slice(1, -1).replace(/\\(.)/g, '$1') : value;
  try {
    return decodeURIComponent(bare);
  } catch {
    return bare;
  }
}
