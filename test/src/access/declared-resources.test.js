// Every route and tool must declare what it touches, and one that does not is refused.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ALL_COMMANDS } from '#dist/schemas/commands/table.js';
import { authorize } from '#dist/src/access/authorize.js';
import { principalOf } from '#dist/src/access/principal.js';
import { dataRoutes } from '#dist/src/gateway/console/console.js';
import { TOOLS } from '#dist/src/gateway/mcp/server.js';
import { tool } from '#dist/src/gateway/mcp/tool.js';
import { route } from '#dist/src/gateway/rest/route.js';
import { ROUTES } from '#dist/src/gateway/rest/table.js';
import { ADMIN_TOKEN, gatewayFor } from '../../support/gateway.js';
import { startFleet } from '../../support/model-fleet.js';
import { mcpFor } from '../gateway/mcp/mcp-client.js';

const ADMIN = { name: 'root', scopes: ['admin'] };
const UNDECLARED = { code: 'forbidden', message: /does not declare the resources/ };
const REQUEST = { params: { vm: 'alice' }, query: {}, body: {} };

const declares = (resources, ...kinds) =>
  resources.some(({ kind, vm }) => kinds.includes(kind) && vm === 'alice');

test('every command declares a resource', () => {
  for (const command of ALL_COMMANDS)
    assert.ok(command.resources({ vm: 'alice' }).length > 0, command.subject);
});

test("every REST route declares a resource, and one that needs the scope exec declares its VM's contents", () => {
  for (const { id, scopes, resources } of ROUTES) {
    const declared = resources(REQUEST);
    assert.ok(
      declared.some(({ kind }) => kind !== 'scope'),
      id,
    );
    if (scopes.includes('exec')) assert.ok(declares(declared, 'vmContents'), id);
  }
});

test('every data route of the console declares a resource, and the VM in its path', () => {
  for (const { path, resources } of dataRoutes({})) {
    assert.ok(resources(REQUEST).length > 0, path);
    if (path.includes(':vm')) assert.ok(declares(resources(REQUEST), 'vm'), path);
  }
});

test('every MCP tool declares a resource, and the VM in its input', async (t) => {
  for (const { name, inputSchema, resources } of TOOLS) {
    const declared = resources({ vm: 'alice' });
    assert.ok(declared.length > 0, name);
    if ('vm' in inputSchema.shape)
      assert.ok(declares(declared, 'vm', 'vmContents', 'vmName', 'listing'), name);
  }
  const { tools } = await (await mcpFor(t, {})).client.listTools();
  assert.deepEqual(
    tools.map(({ name }) => name),
    [...TOOLS.map(({ name }) => name), 'wait_for_call', 'cancel_call'],
  );
});

test('a route that declares no resource is refused, also for an admin', async (t) => {
  const handle = t.mock.fn();
  ROUTES.push(route('careless', 'GET /v1/careless', { scopes: ['read'], resources: () => [], handle }));
  t.after(() => ROUTES.pop());
  const gateway = await gatewayFor(t, await startFleet(t));

  const response = await fetch(`${gateway.url}/v1/careless`, {
    headers: { authorization: `Bearer ${ADMIN_TOKEN}` },
  });
  assert.equal(response.status, 403);
  assert.match((await response.json()).error.message, UNDECLARED.message);
  assert.equal(handle.mock.callCount(), 0);
});

test('a tool that declares no resource is refused, and so is a resource of an unknown kind', async (t) => {
  const principal = principalOf(ADMIN);
  const run = t.mock.fn();
  const careless = tool('careless', { effect: 'reads', input: {}, resources: () => [], run });
  const { client } = await startFleet(t);
  await assert.rejects(careless.run({}, { client, principal }), UNDECLARED);
  assert.equal(run.mock.callCount(), 0);
  await assert.rejects(authorize({}, principal, 'careless', [{ kind: 'misspelt' }]), UNDECLARED);
});
