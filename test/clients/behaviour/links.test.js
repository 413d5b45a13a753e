// Links, with each client.
import assert from 'node:assert/strict';
import { gatewayFor } from '../../support/gateway.js';
import { startFleet } from '../../support/model-fleet.js';
import { until } from '../../support/until.js';
import { testSdks } from '../support/clients.js';
import { plain } from '../support/world.js';

testSdks('links are made, listed and revoked', async (sdk, t) => {
  const world = await startFleet(t, { lease: '30s' });
  await gatewayFor(t, world, { links: 'https://vms.test' });
  await world.client.create('alice');
  const client = await sdk.connect({ url: world.url });
  try {
    const vm = await client.vm('alice');
    const [first, second] = [await vm.url(8000), await vm.url(3000, { public: true, expiry: '1h' })];
    assert.equal(first.url, `https://${first.id}.vms.test/?torpor_token=${first.token}`);
    assert.deepEqual(
      [second.url, second.port, second.public],
      [`https://${second.id}.vms.test/`, 3000, true],
    );
    await vm.url(8000, { expiry: '1ms' });
    await until('the last has expired', async () => (await vm.urls()).length === 2);
    await vm.revokeUrl(first.url);
    await assert.rejects(vm.revokeUrl(first.id), { code: 'not_found' });
    await assert.rejects(vm.url(0), { code: 'invalid_request' });

    // Without a host, a client reads the record itself.
    await world.host.stop();
    const [listed, ...more] = plain(await vm.urls());
    assert.deepEqual([listed.id, listed.url, more], [second.id, second.url, []]);
  } finally {
    await client.close();
  }
});
