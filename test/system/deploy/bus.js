import { readFileSync } from 'node:fs';
import { symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { startCluster } from '../../support/cluster.js';

export const DEPLOYED = fileURLToPath(new URL('../../../deploy/nats', import.meta.url));

/** The cluster of deploy/nats, from those very files. `as(user)` gives the options of `connect`. */
export async function startDeployedBus(folder) {
  await execa(join(DEPLOYED, 'make-secrets.sh'), [folder, '127.0.0.1']);
  for (const name of ['nats.conf', 'roles.conf']) await symlink(join(DEPLOYED, name), join(folder, name));
  const as = (user) => ({
    user,
    password: /NATS_PASSWORD=(.*)/.exec(readFileSync(join(folder, `${user}.env`), 'utf8'))[1],
    caFile: join(folder, 'ca.pem'),
  });
  return { ...(await startCluster(folder, { config: 'nats.conf', credentials: as('admin') })), as };
}
