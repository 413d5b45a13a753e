// The provider for CloudEvents over HTTP. Whether a request is structured, batched or binary, the agent gets each event as JSON.
import { isUtf8 } from 'node:buffer';
import { CloudEvent, HTTP, ValidationError } from 'cloudevents';
import { z } from 'zod';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { parse, quote } from '../../../schemas/parsing/parse.js';
import { HttpError } from '../errors.js';
import { isSameSecret } from '../signing.js';
import { Payload } from './payload.js';
import { mediaTypeOf, type Provider, type WebhookEvent, type WebhookRequest } from './provider.js';

const MAX_BATCH_EVENTS = 1000;
const MAX_URI_CHARACTERS = 8192;
const URI_HEADERS = ['ce-source', 'ce-dataschema'];
const URI_TEXT = /^([\w.~:/?#[\]@!$&'()*+,;=-]|%[\da-f]{2})*$/i;

/** The attributes that the gateway reads. The `cloudevents` library checks the others, but only for version 1.0. */
const Attributes = z.looseObject({
  specversion: z.literal('1.0'),
  id: z.string().min(1),
  source: z.string().min(1).max(MAX_URI_CHARACTERS),
  dataschema: z.string().max(MAX_URI_CHARACTERS).nullish(),
  type: z.string().min(1),
  traceparent: z.string().nullish(),
});

export const cloudevents: Provider = {
  identify: (request) => ({ id: request.header('ce-id'), type: request.header('ce-type') }),
  authenticate(request, secrets) {
    const bearer = /^bearer +(\S+)$/i.exec(request.header('Authorization') ?? '')?.[1];
    const token = bearer ?? request.query.get('access_token') ?? '';
    if (secrets.some((secret) => isSameSecret(secret, token))) return () => true;
    throw new TorporError(
      'unauthenticated',
      'The token is missing or wrong. Send it as "Authorization: Bearer TOKEN", or as access_token in the URL.',
    );
  },
  read(request, body) {
    const mediaType = mediaTypeOf(request);
    if (mediaType === 'application/cloudevents+json') return [toWebhookEvent(Payload.parse(body))];
    if (mediaType === 'application/cloudevents-batch+json') {
      const batch = Payload.parse(body);
      parse(z.array(Attributes).max(MAX_BATCH_EVENTS), batch.at(''), 'batch of events');
      return batch.items().map(toWebhookEvent);
    }
    if (mediaType.startsWith('application/cloudevents') || !request.header('ce-specversion'))
      throw new HttpError(
        415,
        'unsupported',
        'Send application/cloudevents+json, application/cloudevents-batch+json, or the headers ce-specversion, ce-id, ce-source and ce-type.',
      );
    return [toWebhookEvent(fromBinary(request, body))];
  },
};

function toWebhookEvent(payload: Payload): WebhookEvent {
  const event = parse(Attributes, payload.at(''), 'event');
  const { id, source, type, traceparent } = event;
  try {
    // Only `validate` is borrowed. The library's constructor would decode the data, and its parsers round numbers and rewrite the time.
    CloudEvent.prototype.validate.call(event);
  } catch (cause) {
    throw invalidEvent(`The event ${quote(id)}`, cause);
  }
  return {
    id: JSON.stringify([source, id]),
    providerId: id,
    type,
    payload,
    traceparent: traceparent ?? undefined,
  };
}

function fromBinary(request: WebhookRequest, body: Buffer): Payload {
  const event = attributesOf(request);
  const mediaType = mediaTypeOf(request);
  if (body.length === 0) return Payload.of(event);
  if (/[/+]json$/.test(mediaType)) {
    // The parts are joined as bytes, so that no number is rounded.
    const start = `${JSON.stringify(event).slice(0, -1)},"data":`;
    return Payload.parse(Buffer.concat([Buffer.from(start), Payload.parse(body).bytes, Buffer.from('}')]));
  }
  const isText = /^text\/|[/+]xml$|form-urlencoded$/.test(mediaType) && isUtf8(body);
  const data = isText ? { data: body.toString() } : { data_base64: body.toString('base64') };
  return Payload.of({ ...event, ...data });
}

function attributesOf(request: WebhookRequest): object {
  const names = request.headerNames.filter((name) => /^ce-(?!data$|datacontenttype$)[a-z0-9]+$/.test(name));
  const attributes = Object.fromEntries(
    names.map((name) => [name, decodeHeader(name, request.header(name) ?? '')]),
  );
  const headers = { ...attributes, 'content-type': request.header('Content-Type') };
  try {
    // The sender's time is put back, as the library invents a time that is missing or wrong, and rewrites a valid one.
    return Object.assign({}, HTTP.toEvent({ headers, body: undefined }), { time: attributes['ce-time'] });
  } catch (cause) {
    throw invalidEvent('The request', cause);
  }
}

/** The library neither percent-encodes nor decodes. So a value is kept as it is if decoding fails or would spoil a URI. */
function decodeHeader(name: string, value: string): string {
  const bare = /^".*"$/.test(value) ? value.slice(1, -1).replace(/\\(.)/g, '$1') : value;
  try {
    const decoded = decodeURIComponent(bare);
    return URI_HEADERS.includes(name) && !URI_TEXT.test(decoded) ? bare : decoded;
  } catch {
    return bare;
  }
}

function invalidEvent(what: string, cause: unknown): TorporError {
  const [fault] = cause instanceof ValidationError ? (cause.errors ?? []) : [];
  const reason =
    typeof fault === 'object' ? `${fault.instancePath.slice(1)} ${fault.message ?? ''}` : messageOf(cause);
  const remedy = 'Send specversion, id, source and type, and keep every attribute to the specification.';
  const message = `${what} is not a valid CloudEvent (${reason}). ${remedy}`;
  return new TorporError('invalid_request', message, { cause });
}
