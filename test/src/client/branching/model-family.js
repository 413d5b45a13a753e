import { startFleet } from '../../../support/model-fleet.js';

/** A model fleet with the VM "main", which has handled the message "m0". */
export async function startFamily(t, ...hosts) {
  const world = await startFleet(t, ...hosts);
  await world.client.create('main');
  /** Gives the ids of all the messages that the VM remembers, with this one. */
  const say = (vm, id) => world.ask(vm, 'count', { id });
  await say('main', 'm0');
  const names = async () => (await world.client.list()).map(({ name }) => name);
  const snapshots = async () => (await world.client.listSnapshots()).map(({ name }) => name);
  const vm = (name) => world.client.vm(name);
  return { world, client: world.client, main: vm('main'), vm, say, names, snapshots };
}
