import assert from 'node:assert/strict';
import { test } from 'node:test';
import { toCloudEvent } from '#dist/src/lifecycle/cloud-event.js';

const draft = { kind: 'host.lost', data: { host: 'h' } };
const envelope = { id: 'e', source: '/torpor/hosts/h', subject: 'h', time: new Date(0) };

test('an event is a plain object with only the attributes that it was given', () => {
  assert.deepEqual(toCloudEvent(draft, { ...envelope, sequence: 7, cause: { id: 'é 1' } }), {
    ...{ specversion: '1.0', id: 'e', source: '/torpor/hosts/h', type: 'torpor.host.lost', subject: 'h' },
    ...{ time: '1970-01-01T00:00:00.000Z', datacontenttype: 'application/json', data: { host: 'h' } },
    ...{ sequence: '00000000000000000007', causationid: 'é 1', authtype: 'unknown', authid: 'nats' },
  });
});

test('an event that breaks the specification is not made', () => {
  assert.throws(() => toCloudEvent(draft, { ...envelope, source: '/a b' }), /uri-reference/);
  assert.throws(() => toCloudEvent(draft, { ...envelope, subject: '' }), /subject/);
});
