import { STREAM_DEFAULTS } from '#dist/src/bus/streams/create-streams.js';
import { STREAMS_OF_VERSION_1 } from '#dist/src/bus/streams/migrations/streams-of-version-1.js';

/** Creates the first `count` streams as the release did, which kept no version on the bus. */
export async function setUpVersion1(bus, { count = Infinity, replicas = 1 } = {}) {
  for (const [name, config] of Object.entries(STREAMS_OF_VERSION_1).slice(0, count))
    await bus.call(() =>
      bus.jsm.streams.add({ name, ...STREAM_DEFAULTS, num_replicas: replicas, ...config }),
    );
}
