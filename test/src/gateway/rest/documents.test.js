import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import specs from '@asyncapi/specs';
import { compileErrors, validate } from '@readme/openapi-parser';
import { Ajv } from 'ajv';
import addFormats from 'ajv-formats';
import { COMMANDS } from '#dist/schemas/commands/table.js';
import { EVENT_DATA } from '#dist/schemas/events/events.js';
import { STATUS } from '#dist/schemas/requests/status.js';
import { ROUTES } from '#dist/src/gateway/rest/table.js';
import { gatewayFor } from '../../../support/gateway.js';
import { startFleet } from '../../../support/model-fleet.js';

/** They need no token. */
async function served(t, path) {
  const gateway = await gatewayFor(t, await startFleet(t));
  return (await fetch(gateway.url + path)).json();
}

function assertResolves(document) {
  const references = [...JSON.stringify(document).matchAll(/"\$ref":"([^"]*)"/g)].map(([, place]) => place);
  assert.ok(references.length > 100);
  for (const place of references)
    assert.ok(
      place
        .split('/')
        .slice(1)
        .reduce((at, key) => at?.[key], document),
      place,
    );
}

test('/openapi.json is valid OpenAPI 3.1, and has every route', async (t) => {
  const document = await served(t, '/openapi.json');
  const result = await validate(structuredClone(document));
  assert.ok(result.valid, result.valid ? '' : compileErrors(result));
  assertResolves(document);
  const ids = Object.values(document.paths).flatMap((item) =>
    Object.values(item).map((each) => each.operationId),
  );
  assert.deepEqual([...new Set(ids)].sort(), ROUTES.map(({ id }) => id).sort());
  const { parameters } = document.paths['/v1/events'].get;
  assert.equal(parameters.find(({ name }) => name === 'follow').schema.type, 'boolean');
});

test('/asyncapi.json is valid AsyncAPI 3, has every subject, and is what schemas/json has', async (t) => {
  const document = await served(t, '/asyncapi.json');
  const ajv = addFormats(new Ajv({ strict: false, logger: false, code: { optimize: false } }));
  assert.ok(ajv.validate({ ...specs.schemasWithoutId['3.0.0'], $id: 'spec' }, document), ajv.errorsText());
  assertResolves(document);
  const addresses = Object.values(document.channels).map(({ address }) => address);
  const events = Object.keys(EVENT_DATA).map((kind) => `event.${kind}.{name}`);
  for (const address of [...Object.keys({ ...COMMANDS, ...STATUS }), ...events, 'vm.part.{vm}.{key}.{index}'])
    assert.ok(addresses.includes(address), address);
  assert.ok(document.components.schemas['vm.inbox.headers'].properties['Torpor-Parts']);

  const isCommand = ajv.addSchema(document, 'bus').getSchema('bus#/components/schemas/vm.create');
  assert.deepEqual(
    [{ vm: 'alice' }, { vm: 'a.b' }].map((body) => isCommand(body)),
    [true, false],
  );
  const stored = await readFile(new URL('../../../../schemas/json/asyncapi.json', import.meta.url), 'utf8');
  assert.deepEqual(JSON.parse(stored), document, 'Run "npm run schemas".');
});

test('the manual names every route', async () => {
  const manual = await readFile(new URL('../../../../docs/api.md', import.meta.url), 'utf8');
  for (const { path } of ROUTES) {
    const short = path.replace(/^\/v1\/vms\/\{vm\}(?=\/)/, '…');
    assert.ok(manual.includes(` ${short}\``), `${short} is missing`);
  }
});
