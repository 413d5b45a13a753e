// The client on macOS and Windows, as far as hiding Linux from Node can show.
import assert from 'node:assert/strict';
import { readdir } from 'node:fs/promises';
import { test } from 'node:test';
import { execa } from 'execa';
import { mcpFor } from '../../src/gateway/mcp/mcp-client.js';
import { startFleet } from '../../support/model-fleet.js';
import { torporIn } from '../../support/cli.js';
import { folderFor } from '../../support/folders.js';
import { elsewhere, MAC, WINDOWS } from './elsewhere.js';

const ROOT = new URL('../../../', import.meta.url);
const PROGRAM = `
  import { connect } from 'torpor';
  const client = await connect();
  console.log(process.platform, (await client.send(process.argv[1], 'hi', { id: 'sdk' })).text());
  await client.close();`;

test('the SDK, the command line and the MCP server use a remote bus, and load no package that only servers need', async (t) => {
  const [world, home] = [await startFleet(t, { lease: '60s' }), await folderFor(t)];
  for (const platform of [MAC, WINDOWS]) {
    const [vm] = platform.split(' ');
    const absent = 'koffi better-sqlite3 cloudevents tinypool execa';
    const env = { ...elsewhere(platform, absent), NATS_URL: world.url, TORPOR_HOME: home };
    const { use } = await mcpFor(t, env);
    await use('create_vm', { vm });
    const sdk = await execa(process.execPath, ['--input-type=module', '-e', PROGRAM, vm], { env, cwd: ROOT });
    assert.equal(sdk.stdout, `${vm} ["sdk"]`);
    const cli = await torporIn(home, ['send', vm, '--id', 'cli'], { env, input: 'from stdin' });
    assert.deepEqual([cli.stdout, cli.stderr], ['["sdk","cli"]', '']);
  }
});

test('a command that cannot run here says what it needs, and writes nothing', async (t) => {
  const home = await folderFor(t);
  for (const [platform, words, said] of [
    [MAC, 'up', /"torpor up" needs Linux on x86-64, and this is macOS on arm64.*NATS_URL/],
    [WINDOWS, `host --data-dir ${home}/host`, /needs Linux on x86-64, and this is Windows on x64.*WSL 2/],
    ['linux arm64', 'demo', /"torpor demo" needs Linux on x86-64, and this is Linux on arm64/],
    [MAC, 'bench', /"torpor bench" needs Linux on x86-64/],
    [MAC, 'doctor', /needs Linux on x86-64/],
    [MAC, 'store verify', /"torpor store verify" needs Linux, and/],
    [WINDOWS, 'try -- node', /"torpor try" needs Linux or macOS/],
    [WINDOWS, 'audit export', /"torpor audit" needs the npm package better-sqlite3.*C\+\+ compiler/],
    ['linux x64', 'up', /"torpor up" needs the npm package koffi/],
  ]) {
    const { failed, all } = await torporIn(home, words.split(' '), { env: elsewhere(platform), all: true });
    assert.match(all, said);
    assert.ok(failed, words);
  }
  assert.deepEqual(await readdir(home), []);
});

test('an agent can be tried, and a gateway loads, on macOS', async (t) => {
  const [home, env] = [await folderFor(t), elsewhere(MAC)];
  const input = 'lunch\n/signal approve/lunch true\n';
  const tried = await torporIn(home, ['try', '--', process.execPath, 'examples/approval.mjs'], {
    env,
    input,
    cwd: ROOT,
  });
  assert.equal(tried.exitCode, 0, tried.stderr);
  assert.match(tried.stdout, /^Ordered lunch/);
  const load =
    "await import('#dist/src/gateway/gateway.js'); await import('#dist/hosts/snapshots/collection/collect.js')";
  await execa(process.execPath, ['--input-type=module', '-e', load], { env, cwd: ROOT });
});
