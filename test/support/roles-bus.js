import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { provideNatsServer } from '#dist/hosts/tools/local/nats-program.js';
import { makeFolder, removeFolder } from './folders.js';
import { until } from './until.js';

/** One server on loopback with the users of deploy/nats/roles.conf. `edit` changes that file's text first. */
export async function startRolesBus(edit = (roles) => roles) {
  const folder = await makeFolder();
  const roles = await readFile(new URL('../../deploy/nats/roles.conf', import.meta.url), 'utf8');
  const passwords = [...roles.matchAll(/\$(\w+_PASSWORD)/g)].map(([, name]) => `${name} = "for-tests"\n`);
  await writeFile(join(folder, 'passwords.conf'), passwords.join(''));
  await writeFile(join(folder, 'roles.conf'), edit(roles));
  const settings = `listen: "127.0.0.1:-1"\njetstream { store_dir: "." }\ninclude "roles.conf"\n`;
  await writeFile(join(folder, 'nats.conf'), settings);
  const server = execa(await provideNatsServer(), ['-c', 'nats.conf'], { cwd: folder, reject: false });
  const log = [];
  server.stderr.on('data', (data) => log.push(data));
  const [, address] = await until('it listens', () =>
    /client connections on (\S+)[^]*is ready/.exec(log.join('')),
  );
  return {
    folder,
    log,
    urlOf: (user) => `nats://${user}:for-tests@${address}`,
    /** Puts the file in force as it is shipped. */
    async reloadUnedited() {
      await writeFile(join(folder, 'roles.conf'), roles);
      server.kill('SIGHUP');
      await until('it has reloaded', () => log.join('').includes('Reloaded server configuration'));
    },
    stop: async () => {
      server.kill();
      await server;
      await removeFolder(folder);
    },
  };
}
