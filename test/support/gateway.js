import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pino } from 'pino';
import { readConfig } from '#dist/src/gateway/config.js';
import { startGateway } from '#dist/src/gateway/gateway.js';

export const ADMIN_TOKEN = 'admin-token-for-tests';

/**
 * A gateway on a free port, which ends with the test. `file` is its configuration, and `env` has the secrets.
 * `reloadWith` puts another file in force.
 */
export async function gatewayFor(t, world, file = {}, env = {}) {
  const path = join(world.folder, 'gateway.yaml');
  const read = async (settings) => {
    await writeFile(path, JSON.stringify({ listen: 0, ...settings }));
    return readConfig(path, { TORPOR_GATEWAY_TOKEN: ADMIN_TOKEN, ...env });
  };
  const [log, accessLog] = [[], []];
  const gateway = await startGateway(world.client, await read(file), {
    log: pino({ level: 'warn' }, { write: (line) => log.push(line) }),
    accessLog: (entry) => accessLog.push(entry),
  });
  t.after(() => gateway.close());
  return { ...gateway, log, accessLog, reloadWith: async (next) => gateway.reload(await read(next)) };
}
