import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { Ajv } from 'ajv';
import { Ajv2020 } from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';
import { CloudEvent } from 'cloudevents';
import { jsonSchemas } from '#dist/schemas/documents/json-schemas.js';

const readJson = (file) => JSON.parse(readFileSync(file, 'utf8'));
const ours = addFormats(new Ajv2020());
const validators = new Map();
let documents;

/** Undefined unless CLOUDEVENTS_SCHEMA names the official JSON schema. */
export const officialSchema = process.env.CLOUDEVENTS_SCHEMA
  ? addFormats(new Ajv({ strict: false })).compile(readJson(process.env.CLOUDEVENTS_SCHEMA))
  : undefined;

/** Checks a value against one of the documents of schemas/json, as this build writes them. */
export function assertMatches(name, value) {
  if (!validators.has(name)) {
    documents ??= jsonSchemas();
    validators.set(name, ours.compile(documents.get(`${name}.json`)));
  }
  const validate = validators.get(name);
  assert.ok(validate(value), `${name}: ${JSON.stringify(validate.errors)} in ${JSON.stringify(value)}`);
}

/**
 * What must hold of all the events on a bus, whatever happened. Returns them without repeats.
 * `isOld` picks out those that a release without senders may have published.
 */
export function checkEvents(published, { isOld = () => false } = {}) {
  const byId = new Map();
  for (const event of published) {
    if (byId.has(event.id)) assert.deepEqual(event, byId.get(event.id), 'a repeated event is the same');
    else byId.set(event.id, event);
  }
  const sequences = new Map();
  const counters = new Map();
  const tokens = new Set();
  const tunnels = new Map();
  for (const event of byId.values()) {
    assert.equal(new CloudEvent(event).validate(), true);
    if (officialSchema) assert.ok(officialSchema(event), JSON.stringify(officialSchema.errors));
    assertMatches('event', event);
    assertMatches(event.type.replace('torpor.', 'event.'), event.data);
    if (!isOld(event)) assert.ok(event.authtype && event.authid, `${event.type} names its sender`);
    assert.ok(
      event.authclaimed === undefined || event.authtype === 'unknown',
      'only an unknown sender claims',
    );
    if (event.sequence === undefined) continue;

    const expected = (sequences.get(event.source) ?? 0) + 1;
    assert.equal(Number(event.sequence), expected, `the events of ${event.subject} have no gap`);
    assert.equal(
      event.type === 'torpor.vm.created',
      expected === 1,
      `${event.subject} is created first, and once`,
    );
    sequences.set(event.source, expected);
    if (!tunnels.has(event.source)) tunnels.set(event.source, new Set());
    checkTunnels(tunnels.get(event.source), event);
    if (event.type !== 'torpor.vm.restored') continue;

    const { token, counter } = event.data.generation;
    assert.ok(!tokens.has(token), 'no token is used twice');
    assert.equal(
      counter,
      (counters.get(event.source) ?? 0) + 1,
      `the generations of ${event.subject} have no gap`,
    );
    tokens.add(token);
    counters.set(event.source, counter);
  }
  return [...byId.values()];
}

/** `open` has the ids of the VM's open tunnels. Each is closed once, and none outlasts the state that it was opened on. */
function checkTunnels(open, { type, subject, data }) {
  if (type === 'torpor.tunnel.opened') {
    assert.ok(!open.has(data.id), `a tunnel to ${subject} is opened once`);
    open.add(data.id);
  } else if (type === 'torpor.tunnel.closed') {
    assert.ok(open.delete(data.id), `only an open tunnel to ${subject} is closed`);
  } else if (type === 'torpor.vm.deleted' || (type === 'torpor.vm.restored' && data.reason !== 'wake')) {
    assert.deepEqual([...open], [], `the tunnels to ${subject} end with its state`);
  }
}
