// Builds a root disk from an OCI image. skopeo fetches and checks the image, and umoci applies its layers.
import { basename, join } from 'node:path';
import { z } from 'zod';
import { TorporError } from '../../schemas/errors.js';
import { Env } from '../../schemas/values/options.js';
import { parse } from '../../schemas/parsing/parse.js';
import { findProgram } from '../programs/search.js';
import { isRoot, ownersObstacle, unshareProgram } from '../programs/user-namespace.js';
import { rootExt4Command } from './ext4.js';
import { run } from '../programs/run.js';

const Config = z.object({
  os: z.string(),
  architecture: z.string(),
  config: z.object({ Env: z.array(z.string()).nullish(), WorkingDir: z.string().nullish() }).nullish(),
});

type OciSource = { image: string; insecure: boolean } | { archive: string };

/** The environment and working folder that the image's configuration asks for. */
export interface ImageSettings {
  env: Record<string, string>;
  cwd: string | undefined;
}

/** Writes the root disk to `disk`, and leaves other files in `scratch`. A source archive must be in `scratch`. */
export async function buildOciRoot(
  source: OciSource,
  disk: string,
  scratch: string,
  signal: AbortSignal,
): Promise<ImageSettings> {
  if (!(await findProgram('skopeo')) || !(await findProgram('umoci')))
    throw new TorporError(
      'not_installed',
      'An OCI image needs skopeo and umoci on the host. Run there: sudo apt-get install skopeo umoci',
    );
  const obstacle = await ownersObstacle();
  if (obstacle !== undefined)
    throw new TorporError('not_installed', `The host cannot unpack an OCI image: ${obstacle}.`);
  // skopeo gets relative names, as it would read a colon in a path as the start of a tag.
  const options = { cwd: scratch, cancelSignal: signal, env: { TMPDIR: scratch } };
  const from =
    'image' in source
      ? [...(source.insecure ? ['--src-tls-verify=false'] : []), `docker://${source.image}`]
      : [`${await archiveKind(source.archive)}:${basename(source.archive)}`];
  const platform = ['--override-os=linux', '--override-arch=amd64', `--tmpdir=${scratch}`];
  const copy = ['copy', '--quiet', '--remove-signatures', ...from, 'oci:layout:base'];
  await run('skopeo', [...platform, ...copy], options);
  const configJson = await run('skopeo', ['inspect', '--config', 'oci:layout:base'], options);
  const { os, architecture, config } = parse(Config, JSON.parse(configJson), "image's configuration");
  if (os !== 'linux' || architecture !== 'amd64')
    throw new TorporError('build_failed', `The image is for ${os}/${architecture}. Use one for linux/amd64.`);

  // An ordinary user can give files their owners only in a user namespace.
  const runAsRoot = (command: string[], settings: object = options): Promise<string> =>
    isRoot()
      ? run('env', command, settings)
      : run(unshareProgram(), ['--map-auto', '--map-root-user', ...command], settings);
  const tree = join(scratch, 'tree');
  try {
    await runAsRoot(['umoci', 'raw', 'unpack', '--image', 'layout:base', tree]);
    await runAsRoot(rootExt4Command(tree, disk));
  } finally {
    await runAsRoot(['rm', '-rf', tree], {});
  }
  const pairs = (config?.Env ?? []).map(
    (pair) => [pair.split('=', 1)[0] ?? '', pair.slice(pair.indexOf('=') + 1)] as const,
  );
  const env = Object.fromEntries(pairs.filter(([name, value]) => Env.safeParse({ [name]: value }).success));
  return { env, cwd: config?.WorkingDir?.startsWith('/') ? config.WorkingDir : undefined };
}

async function archiveKind(archive: string): Promise<string> {
  const names = await run('tar', ['--list', '--file', archive]).then(
    (listed) => listed.split('\n').map((name) => name.replace(/^\.\//, '')),
    (): string[] => [],
  );
  if (names.includes('manifest.json')) return 'docker-archive';
  if (names.includes('oci-layout')) return 'oci-archive';
  throw new TorporError(
    'build_failed',
    'The archive is not an image. Make one with "docker save" or "skopeo copy … oci-archive:FILE".',
  );
}
