// Downloads packages from Debian's servers, and unpacks them without installing them. This needs no root.
import { mkdir, readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { run } from '../programs/run.js';

export const KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';
const TIMEOUT_MS = 600_000;

interface UnpackOptions {
  suite: string;
  /** An empty folder, in which the packages' files are left. */
  scratch: string;
  signal?: AbortSignal | undefined;
}

/**
 * Returns the folder that has the packages' files. apt checks them against the archive's signature. apt runs
 * with a root folder of its own, so it neither reads nor changes this machine's sources, lists and hooks.
 */
export async function unpackPackages(names: string[], options: UnpackOptions): Promise<string> {
  const { suite, scratch, signal } = options;
  const root = join(scratch, 'apt');
  for (const folder of ['etc/apt/apt.conf.d', 'etc/apt/preferences.d', 'var/lib/apt/lists/partial', 'got'])
    await mkdir(join(root, folder), { recursive: true });
  const sources = [
    `http://deb.debian.org/debian ${suite}`,
    ...(suite.endsWith('-backports') ? [] : [`http://security.debian.org/debian-security ${suite}-security`]),
  ];
  const settings = {
    Dir: root,
    'Dir::State::status': '/dev/null',
    'Dir::Cache::pkgcache': '',
    'Dir::Cache::srcpkgcache': '',
    'APT::Architecture': 'amd64',
    'APT::Architectures': 'amd64',
    // The user to which apt drops from root cannot enter the scratch folder.
    'APT::Sandbox::User': 'root',
    'Acquire::Languages': 'none',
    'Acquire::Retries': '3',
  };
  const sourceLines = sources.map((source) => `deb [signed-by=${KEYRING}] ${source} main\n`);
  await writeFile(join(root, 'etc/apt/sources.list'), sourceLines);
  const settingLines = Object.entries(settings).map(([key, value]) => `${key} "${value}";\n`);
  await writeFile(join(root, 'apt.conf'), settingLines);

  const cwd = join(root, 'got');
  const env = { APT_CONFIG: join(root, 'apt.conf') };
  const runOptions = { cwd, env, cancelSignal: signal, timeout: TIMEOUT_MS };
  await run('apt-get', ['-qq', 'update', '--error-on=any'], runOptions);
  await run('apt-get', ['-qq', 'download', ...names], runOptions);
  const tree = join(scratch, 'package');
  for (const file of await readdir(cwd)) await run('dpkg-deb', ['--extract', file, tree], runOptions);
  return tree;
}
