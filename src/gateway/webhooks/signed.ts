// The providers for senders that sign each body with HMAC-SHA256.
import { digestOf, hmacHex, isSameSecret, standardSignature } from '../signing.js';
import {
  freshTimestamp,
  isForm,
  type Provider,
  readPayload,
  requiredHeader,
  type WebhookRequest,
} from './provider.js';

type Sign = (secret: string, body: Buffer) => string;

/** Returns a check that passes if one of `signatures` was made over the body with one of `secrets`. */
function isSignedBy(secrets: string[], signatures: string[], sign: Sign): (body: Buffer) => boolean {
  return (body) =>
    secrets
      .map((secret) => sign(secret, body))
      .some((expected) => signatures.some((signature) => isSameSecret(expected, signature)));
}

const GITHUB_EVENT = 'X-GitHub-Event';
const GITHUB_DELIVERY = 'X-GitHub-Delivery';

export const github: Provider = {
  unsignedEventHeader: GITHUB_EVENT,
  identify: (request) => ({ id: request.header(GITHUB_DELIVERY), type: request.header(GITHUB_EVENT) }),
  authenticate(request, secrets) {
    const signature = requiredHeader(request, 'X-Hub-Signature-256').toLowerCase();
    return isSignedBy(secrets, [signature], (secret, body) => `sha256=${hmacHex(secret, '', body)}`);
  },
  read(request, body) {
    const event = request.header(GITHUB_EVENT) ?? '';
    const payload = readPayload(request, body);
    if (event === 'ping') return { answer: 'pong' };
    const type = [event, payload.text('action')].filter(Boolean).join('.');
    return [{ id: digestOf(body), shownId: request.header(GITHUB_DELIVERY) || undefined, type, payload }];
  },
};

export const stripe: Provider = {
  authenticate(request, secrets) {
    const fields = requiredHeader(request, 'Stripe-Signature')
      .split(',')
      .map((field) => field.trim().split('='));
    const valuesOf = (name: string): string[] =>
      fields.filter(([key]) => key === name).map(([, value = '']) => value);
    const seconds = freshTimestamp(valuesOf('t')[0]);
    return isSignedBy(secrets, valuesOf('v1'), (secret, body) => hmacHex(secret, `${seconds}.`, body));
  },
  read(request, body) {
    const payload = readPayload(request, body);
    return [{ id: payload.text('id') || digestOf(body), type: payload.text('type') ?? '', payload }];
  },
};

const MAX_SSL_CHECK_BYTES = 1024;

const isSslCheck = (body: Buffer): boolean =>
  body.length <= MAX_SSL_CHECK_BYTES && new URLSearchParams(body.toString()).get('ssl_check') === '1';

export const slack: Provider = {
  wantsEmptyAnswer: true,
  authenticate(request, secrets) {
    // Slack does not sign its `ssl_check` request, which only tests the gateway's TLS certificate.
    if (!request.header('X-Slack-Signature') && isForm(request)) return isSslCheck;
    const signature = requiredHeader(request, 'X-Slack-Signature');
    const seconds = freshTimestamp(requiredHeader(request, 'X-Slack-Request-Timestamp'));
    const sign: Sign = (secret, body) => `v0=${hmacHex(secret, `v0:${seconds}:`, body)}`;
    return isSignedBy(secrets, [signature], sign);
  },
  read(request, body) {
    // An `ssl_check` is answered first, because it is unsigned, and so nothing else in its body may be read.
    if (isForm(request) && isSslCheck(body)) return { answer: '', isUnsigned: true };
    const payload = readPayload(request, body);
    if (payload.text('type') === 'url_verification') return { answer: payload.text('challenge') ?? '' };
    // A slash command's type is its name, such as "/ask".
    const type = payload.text('event.type') ?? payload.text('command') ?? payload.text('type') ?? '';
    return [{ id: payload.text('event_id') || payload.text('trigger_id') || digestOf(body), type, payload }];
  },
};

/** Svix sends the headers of Standard Webhooks with its own prefix. */
const standardHeader = (request: WebhookRequest, name: string): string =>
  request.header(`webhook-${name}`) ||
  request.header(`svix-${name}`) ||
  requiredHeader(request, `webhook-${name}`);

export const standard: Provider = {
  identify: (request) => ({ id: request.header('webhook-id') ?? request.header('svix-id') }),
  authenticate(request, secrets) {
    const signatures = standardHeader(request, 'signature').split(' ');
    const id = standardHeader(request, 'id');
    const seconds = freshTimestamp(standardHeader(request, 'timestamp'));
    return isSignedBy(secrets, signatures, (secret, body) => standardSignature(secret, id, seconds, body));
  },
  read(request, body) {
    const payload = readPayload(request, body);
    return [{ id: standardHeader(request, 'id'), type: payload.text('type') ?? '', payload }];
  },
};
