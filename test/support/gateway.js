import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pino } from 'pino';
import { readConfig } from '#dist/src/gateway/config.js';
import { startGateway } from '#dist/src/gateway/gateway.js';

export const ADMIN_TOKEN = 'admin-token-for-tests';

/** A gateway on a free port, which ends with the test. `file` is its configuration, and `env` has the secrets. */
export async function gatewayFor(t, world, file = {}, env = {}) {
  const path = join(world.folder, 'gateway.yaml');
  await writeFile(path, JSON.stringify({ listen: 0, ...file }));
  const log = [];
  const config = await readConfig(path, { TORPOR_GATEWAY_TOKEN: ADMIN_TOKEN, ...env });
  const gateway = await startGateway(
    world.client,
    config,
    pino({ level: 'warn' }, { write: (line) => log.push(line) }),
  );
  t.after(() => gateway.close());
  return { ...gateway, log };
}
