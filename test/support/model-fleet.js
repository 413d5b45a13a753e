import { checkEvents } from './check-events.js';
import { TestHost } from './test-host.js';
import { World } from './world.js';

/** What one VM of 256 MiB takes. */
export const VM_MIB = 372;

export const modelHost =
  (settings = {}) =>
  (options) =>
    new TestHost({ ...options, model: {}, lease: '3s', ...settings });

/** A real bus and store, and a host with the model driver for each of `settings`. */
export async function startFleet(t, first = {}, ...others) {
  const world = new World();
  t.after(async () => {
    try {
      checkEvents(await world.events());
    } finally {
      await world.stop();
    }
  });
  await world.start(modelHost(first));
  for (const settings of others) await world.addHost(modelHost(settings));
  return world;
}
