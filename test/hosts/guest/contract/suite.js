// What docs/guest.md and docs/agents.md promise an agent, checked only through the client and the agent's socket. It
// runs on today's guest and on the released one. What only today's has is in ../survival.long.js and ../clones.long.js.
import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, after, before, describe } from 'node:test';
import { CONTRACT } from '../../../support/contract.js';
import { World } from '../../../support/world.js';
import { testCalls } from './calls.js';
import { testLibrary } from './libraries.js';
import { testLifecycle } from './lifecycle.js';

const PUPPET = ['python3', '-c', readFileSync(new URL('puppet.py', import.meta.url), 'utf8')];

/** `provideTemplate` is given the world, and returns the name of the template whose guest is tested. */
export function testContract(provideTemplate) {
  const world = new World();
  before(async () => {
    await world.start();
    const template = await provideTemplate(world);
    const source = (name) => ({ command: ['echo', `${name}-of-the-test`], templates: [template] });
    const secrets = JSON.stringify({ key: source('key'), other: source('other') });
    await writeFile(join(world.host.dataDir, 'secrets.yaml'), secrets);
    const agents = { puppet: [PUPPET, 'pass'], node: [CONTRACT.node], python: [CONTRACT.python] };
    for (const [name, [command, greeting = 'raw ready']] of Object.entries(agents)) {
      await world.client.create('seed', { template, command, checkpoint: 'never' });
      await world.client.send('seed', greeting);
      await world.client.snapshot('seed', { name });
      await world.client.delete('seed');
    }
  });
  afterEach(async () => {
    await world.checkAndClear();
    await world.bus.jsm.streams.purge('TORPOR_OUTBOX');
  });
  after(() => world.stop());

  /** Returns a function that has the puppet run some Python. */
  async function startPuppet(options = {}) {
    await world.client.create('vm', { snapshot: 'puppet', ...options });
    return (script, more = {}) => world.ask('vm', script, more);
  }
  describe('calls', () => testCalls(world, startPuppet));
  describe('notices, sleep and crashes', () => testLifecycle(world, startPuppet));
  for (const language of Object.keys(CONTRACT))
    describe(`the ${language} library`, () => testLibrary(world, language));
}
