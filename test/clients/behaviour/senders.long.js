// Each client proves its user to the host, finds events by their sender, and shows what an agent waits for.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { CALLERS } from '../../support/contract.js';
import { until } from '../../support/until.js';
import { useWorld } from '../../support/world.js';
import { all, testClients } from '../support/clients.js';

const world = useWorld({ agent: CALLERS.python });

testClients(world, 'commands, messages and tunnels are recorded as the user of the bus', async (client) => {
  const vm = randomUUID();
  await client.create(vm, { snapshot: 'agent', checkpoint: 'never' });
  const headers = { 'Torpor-Sender': 'api_key root', 'Torpor-Note': ' zoë ' };
  for (const body of ['[]', '[]'.padEnd(2_000_000)])
    assert.equal((await (await client.send(vm, body, { headers })).json()).sender, 'user torpor');
  await (await client.vm(vm)).files.read('/etc/hostname');
  await client.evict(vm);

  const types = (await all(client.events({ vm, sender: 'user:torpor' }))).map(({ type }) => type);
  for (const kind of ['vm.created', 'tunnel.opened', 'vm.evicted'])
    assert.ok(types.includes(`torpor.${kind}`), kind);
  assert.ok((await all(client.events({ vm, sender: 'user' }))).length >= types.length);
  for (const sender of ['token:torpor', 'user:other', 'unknown'])
    assert.deepEqual(await all(client.events({ vm, sender })), []);
  await assert.rejects(all(client.events({ sender: 'torpor' })), {
    code: 'invalid_request',
    message: /TYPE:NAME/,
  });
});

testClients(
  world,
  'a status that is read while no host runs has children and messages that wait',
  async (client) => {
    const vm = randomUUID();
    await client.create(vm, { snapshot: 'agent', keepalive: '1s', agents: { reach: ['billing'] } });
    await client.post(vm, [['aside', 'approval', '1h']], { id: 'aside' });
    await client.post(vm, [
      ['fork', 1],
      ['ask', '$0.0', [['wait', 'never']]],
    ]);
    const { waitingOn, setAside } = await until('it sleeps on its child', async () => {
      const found = await world.client.get(vm);
      return found.state === 'hibernated' && found.waitingOn && found;
    });
    await world.host.stop();
    try {
      const [parent, child] = [await client.get(vm), await client.get(waitingOn[0])];
      assert.deepEqual(
        [parent.waitingOn, parent.waitingFor, parent.agents],
        [waitingOn, ['approval'], { reach: ['billing'] }],
      );
      assert.deepEqual(
        parent.setAside.map(({ id, key, until: end }) => [id, key, Date.parse(end)]),
        [['aside', 'approval', Date.parse(setAside[0].until)]],
      );
      assert.deepEqual(child.spawnedBy, { vm, uid: parent.uid });
    } finally {
      await world.host.start();
    }
  },
);
