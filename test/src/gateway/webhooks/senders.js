// Requests as each provider makes them, signed by its own SDK.
import assert from 'node:assert/strict';
import { createHmac, randomUUID } from 'node:crypto';
import { createRequire } from 'node:module';
import { sign } from '@octokit/webhooks-methods';
import { Webhook } from 'standardwebhooks';

const require = createRequire(import.meta.url);
const JSON_TYPE = { 'Content-Type': 'application/json' };
const FORM_TYPE = { 'Content-Type': 'application/x-www-form-urlencoded' };
export const SECRET = `whsec_${btoa('twenty-four bytes of key')}`;
export const now = () => Math.floor(Date.now() / 1000);

const encode = (payload, isForm) => {
  if (isForm) return [String(new URLSearchParams(payload)), FORM_TYPE];
  return [typeof payload === 'string' ? payload : JSON.stringify(payload), JSON_TYPE];
};

export const senders = {
  async github(payload, { secret = SECRET, event = 'issues', id = randomUUID(), isForm = false } = {}) {
    const [body, type] = encode(payload, isForm);
    return {
      body,
      headers: {
        ...type,
        'X-GitHub-Event': event,
        'X-GitHub-Delivery': id,
        'X-Hub-Signature-256': await sign(secret, body),
      },
    };
  },
  stripe(payload, { secret = SECRET, seconds = now() } = {}) {
    const [body, type] = encode(payload);
    const signature = require('stripe').webhooks.generateTestHeaderString({
      payload: body,
      secret,
      timestamp: seconds,
    });
    return { body, headers: { ...type, 'Stripe-Signature': signature } };
  },
  standard(payload, { secret = SECRET, seconds = now(), id = `msg_${randomUUID()}` } = {}) {
    const [body, type] = encode(payload);
    const signature = `v1a,other ${new Webhook(secret).sign(id, new Date(seconds * 1000), body)}`;
    return {
      body,
      headers: {
        ...type,
        'webhook-id': id,
        'webhook-timestamp': String(seconds),
        'webhook-signature': signature,
      },
    };
  },
  /** Slack's SDK only verifies, so it checks what is signed here. */
  slack(payload, { secret = SECRET, seconds = now(), isForm = false } = {}) {
    const [body, type] = encode(payload, isForm);
    const signature = `v0=${createHmac('sha256', secret).update(`v0:${seconds}:${body}`).digest('hex')}`;
    const headers = { 'x-slack-signature': signature, 'x-slack-request-timestamp': seconds };
    assert.ok(
      require('@slack/bolt').isValidSlackRequest({
        signingSecret: secret,
        body,
        headers,
        nowMilliseconds: seconds * 1000,
      }),
    );
    return { body, headers: { ...type, ...headers } };
  },
};

export async function deliver(gateway, hook, request, moreHeaders = {}) {
  const { body, headers } = await request;
  const response = await fetch(`${gateway.url}/hooks/${hook}`, {
    method: 'POST',
    body,
    headers: { ...headers, ...moreHeaders },
  });
  return { status: response.status, text: await response.text() };
}

export const hookOf = (provider, ...routes) => ({ provider, secret: { env: 'SECRET' }, routes });
