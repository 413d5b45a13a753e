// A new user's machine: a minimal Debian with sudo, Node, and a copy of this repository in the user's home.
import { existsSync, realpathSync } from 'node:fs';
import { mkdtemp } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { execa } from 'execa';

const REPOSITORY = join(import.meta.dirname, '../../..');
const NODE_PREFIX = join(realpathSync(process.execPath), '../..');
const CERTIFICATES = '/etc/extra-certificates.pem';

/** Of this machine it gets only Node, as Node's own archive has it, and what it takes to reach the network. */
const FURNISH = `
cd "$ROOT"
for part in bin/node include/node lib/node_modules/npm; do
  mkdir -p "$(dirname "usr/local/$part")"
  cp --recursive --dereference "$NODE_PREFIX/$part" "usr/local/$part"
done
ln -s ../lib/node_modules/npm/bin/npm-cli.js usr/local/bin/npm
cp --dereference --remove-destination /etc/resolv.conf /etc/hosts etc/
[ -z "$OUTER_CERTIFICATES" ] || cp "$OUTER_CERTIFICATES" ".${CERTIFICATES}"

chroot . useradd --create-home --shell /bin/bash user
echo 'user ALL=(ALL) NOPASSWD: ALL' >etc/sudoers.d/user
mkdir home/user/torpor
tar --create --directory="$REPOSITORY" --null --files-from=- | tar --extract --directory=home/user/torpor
chroot . chown -R user:user /home/user`;

function asRoot(variables, command, options = {}) {
  const [file, ...args] = [
    ...(process.getuid() === 0 ? [] : ['sudo', '--preserve-env=http_proxy,https_proxy,no_proxy']),
    ...['env', ...Object.entries(variables).map(([name, value]) => `${name}=${value}`), ...command],
  ];
  return execa(file, args, { all: true, ...options });
}

/** The machine is removed when the test ends. `packages` are installed besides the minimal ones. */
export async function makeMachine(t, suite, packages = []) {
  const folder = await mkdtemp('/var/tmp/torpor-platform-');
  const root = join(folder, 'root');
  t.after(() => asRoot({}, ['rm', '-rf', '--one-file-system', folder]));
  const included = ['sudo', 'passwd', 'login', 'mount', 'ca-certificates', ...packages];
  await asRoot({}, ['mmdebstrap', '--variant=apt', `--include=${included.join()}`, suite, root]);

  const { stdout } = await execa('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'], {
    cwd: REPOSITORY,
  });
  const input = stdout
    .split('\0')
    .filter((file) => file && existsSync(join(REPOSITORY, file)))
    .join('\0');
  const OUTER_CERTIFICATES = process.env.NODE_EXTRA_CA_CERTS ?? '';
  await asRoot({ ROOT: root, NODE_PREFIX, REPOSITORY, OUTER_CERTIFICATES }, ['sh', '-ec', FURNISH], {
    input,
  });

  /** Each call is like a boot and a login: no process and no mount of an earlier one is left. */
  const run = (script, { user = 'user', ...options } = {}) =>
    asRoot(
      OUTER_CERTIFICATES ? { NODE_EXTRA_CA_CERTS: CERTIFICATES } : {},
      [
        ...['unshare', '--mount', '--pid', '--fork', '--kill-child'],
        ...[join(import.meta.dirname, 'enter.sh'), root, user, script],
      ],
      { stdin: options.input === undefined ? 'ignore' : 'pipe', ...options },
    );
  const write = (file, input, mode = '644') =>
    run(`mkdir -p ${dirname(file)} && cat >${file} && chmod ${mode} ${file}`, { user: 'root', input });
  return { run, write };
}
