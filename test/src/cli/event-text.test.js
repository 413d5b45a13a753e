import assert from 'node:assert/strict';
import { test } from 'node:test';
import { eventCells, senderText } from '#dist/src/cli/output/event-text.js';

const detailsOf = (type, data) => eventCells({ type: `torpor.${type}`, data }).at(-1);

test('a sender is written as --sender takes it, and a claim is marked as one', () => {
  const texts = [
    { authtype: 'api_key', authid: 'ci' },
    { authtype: 'vm', authid: 'planner' },
    { authtype: 'system', authid: 'torpor' },
    { authtype: 'unknown', authid: 'nats', authclaimed: 'api_key ci' },
    {},
  ].map(senderText);
  assert.deepEqual(texts, [
    'token:ci',
    'vm:planner',
    'system',
    'unknown (claims to be "api_key ci")',
    '(not recorded)',
  ]);
});

test("a tunnel's calls are counted as reads, writes and commands, and its principal is a claim", () => {
  const counts = { calls: { read: 2, stat: 1, mkdir: 1, connect: 4 }, bytesIn: 5, bytesOut: 6 };
  assert.equal(
    detailsOf('tunnel.closed', { id: 't', principal: 'root', reason: 'closed', counts }),
    'closed, t, claims to be "root", 3 reads, 1 write, 0 commands, 4 connect, 5 bytes in, 6 bytes out',
  );
});

test('recorded text cannot pass for another detail, or change the terminal', () => {
  assert.equal(detailsOf('file.written', { op: 'rename', path: '/a', to: '/b c' }), 'rename /a to "/b c"');
  assert.equal(
    detailsOf('command.started', {
      op: 'run',
      command: ['sh', '', 'x, exit 0\n\x1b[2J\u202e'],
      user: 'bob',
      truncated: true,
    }),
    'run sh "" "x, exit 0\\n\\u001b[2J\\u{202e}", as bob, cut short',
  );
});

test('a refusal shows what was refused, from where, and how often', () => {
  const data = { operation: 'DELETE /v1/vms/{vm}', address: '::1', count: 3, error: { code: 'forbidden' } };
  assert.equal(detailsOf('access.denied', data), 'DELETE /v1/vms/{vm}, from ::1, 3 times, forbidden');
});
