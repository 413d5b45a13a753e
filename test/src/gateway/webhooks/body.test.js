import assert from 'node:assert/strict';
import { PassThrough } from 'node:stream';
import { test } from 'node:test';
import { HeldBodies } from '#dist/src/gateway/webhooks/body.js';

test('a sender that hangs up in mid-body is a bad request, and not a failure of the gateway', async () => {
  const request = Object.assign(new PassThrough(), { headers: {} });
  const reading = new HeldBodies().with(request, () => assert.fail('Half a body was used.'));
  request.write('half');
  request.destroy(new Error('aborted'));
  await assert.rejects(reading, { code: 'invalid_request', message: 'The sender hung up in mid-body.' });
});
