// The senders that sign each body with HMAC-SHA256.
import { hmac, standardSignature } from '../signing.js';
import { anyMatch, digestOf, fresh, isForm, type Provider, readPayload, required } from './provider.js';

const GITHUB_EVENT = 'X-GitHub-Event';

export const github: Provider = {
  unsignedEventHeader: GITHUB_EVENT,
  authenticate(request, secrets) {
    const given = required(request, 'X-Hub-Signature-256').toLowerCase();
    return (body) =>
      anyMatch(
        [given],
        secrets.map((secret) => `sha256=${hmac(secret, '', body).toString('hex')}`),
      );
  },
  read(request, body) {
    const [event, payload] = [request.header(GITHUB_EVENT) ?? '', readPayload(request, body)];
    if (event === 'ping') return { answer: 'pong' };
    const type = [event, payload.text('action')].filter(Boolean).join('.');
    return [{ id: digestOf(body), shownId: request.header('X-GitHub-Delivery') || undefined, type, payload }];
  },
};

export const stripe: Provider = {
  authenticate(request, secrets) {
    const fields = required(request, 'Stripe-Signature')
      .split(',')
      .map((field) => field.trim().split('='));
    const valuesOf = (name: string): string[] =>
      fields.filter(([key]) => key === name).map(([, value = '']) => value);
    const seconds = fresh(valuesOf('t')[0]);
    return (body) =>
      anyMatch(
        valuesOf('v1'),
        secrets.map((secret) => hmac(secret, `${seconds}.`, body).toString('hex')),
      );
  },
  read(request, body) {
    const payload = readPayload(request, body);
    return [{ id: payload.text('id') || digestOf(body), type: payload.text('type') ?? '', payload }];
  },
};

const SSL_CHECK_BYTES = 1024;

const isSslCheck = (body: Buffer): boolean =>
  body.length <= SSL_CHECK_BYTES && new URLSearchParams(body.toString()).get('ssl_check') === '1';

export const slack: Provider = {
  isSlack: true,
  authenticate(request, secrets) {
    // Slack does not sign its check of the certificate.
    if (!request.header('X-Slack-Signature') && isForm(request)) return isSslCheck;
    const given = required(request, 'X-Slack-Signature');
    const seconds = fresh(required(request, 'X-Slack-Request-Timestamp'));
    return (body) =>
      anyMatch(
        [given],
        secrets.map((secret) => `v0=${hmac(secret, `v0:${seconds}:`, body).toString('hex')}`),
      );
  },
  read(request, body) {
    // First, as nothing else in an unsigned body may be read.
    if (isForm(request) && isSslCheck(body)) return { answer: '' };
    const payload = readPayload(request, body);
    if (payload.text('type') === 'url_verification') return { answer: payload.text('challenge') ?? '' };
    // A slash command's type is its name, such as "/ask".
    const type = payload.text('event.type') ?? payload.text('command') ?? payload.text('type') ?? '';
    return [{ id: payload.text('event_id') || payload.text('trigger_id') || digestOf(body), type, payload }];
  },
};

/** Svix sends the same under its own names. */
const standardHeader = (request: Parameters<Provider['read']>[0], name: string): string =>
  request.header(`webhook-${name}`) || request.header(`svix-${name}`) || required(request, `webhook-${name}`);

export const standard: Provider = {
  authenticate(request, secrets) {
    const [given, id] = [standardHeader(request, 'signature').split(' '), standardHeader(request, 'id')];
    const seconds = fresh(standardHeader(request, 'timestamp'));
    return (body) =>
      anyMatch(
        given,
        secrets.map((secret) => standardSignature(secret, id, seconds, body)),
      );
  },
  read(request, body) {
    const payload = readPayload(request, body);
    return [{ id: standardHeader(request, 'id'), type: payload.text('type') ?? '', payload }];
  },
};
