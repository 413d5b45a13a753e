import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { useWorld } from '../../../support/world.js';

/** A real bus and host. `app(name)` forks a VM in which app.cjs listens on port 8000, from the snapshot "app". */
export function useAppWorld() {
  const world = useWorld({ agent: null });
  let prepared;
  async function prepare() {
    const { client } = world;
    await client.create('seed', { checkpoint: 'never' });
    const { files } = client.vm('seed');
    await files.makeDir('/app');
    await files.upload(fileURLToPath(new URL('app.cjs', import.meta.url)), '/app/app.cjs');
    await files.upload(dirname(fileURLToPath(import.meta.resolve('ws'))), '/app/ws');
    await client.update('seed', { command: ['node', '/app/app.cjs'], http: { port: 8000 } });
    await world.sh('seed', 'until curl -s localhost:8000/page; do sleep 0.1; done');
    await client.snapshot('seed', { name: 'app' });
    await client.delete('seed');
  }
  world.prepareApp = () => (prepared ??= prepare());
  world.app = async (name, options = {}) => {
    await world.prepareApp();
    await world.client.create(name, { snapshot: 'app', ...options });
    return world.client.vm(name);
  };
  return world;
}
