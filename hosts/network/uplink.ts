// The way out of a VM's namespace: rules that filter, and then slirp4netns, which turns what passes them into
// ordinary sockets of the host.
import { closeSync, fstatSync, openSync, statSync } from 'node:fs';
import { readFile, symlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { execa, type Options } from 'execa';
import pLimit from 'p-limit';
import { TorporError } from '../../schemas/errors.js';
import { remove } from '../snapshots/extents/files.js';
import { SEARCH_PATH } from '../programs/search.js';
import { isRoot, unshareProgram } from '../programs/user-namespace.js';
import { MarkedProcess } from '../drivers/marked-process.js';
import type { VmmProcess } from '../drivers/vmm-process.js';
import { UPLINK } from './addresses.js';
import { type Firewall, rulesetOf } from './firewall/ruleset.js';

const TIMEOUT_MS = 30_000;
/** Each of a guest's connections takes one descriptor, and one of the host's ports. */
const MOST_CONNECTIONS = 4096;
const NET_PATH = '/proc/self/fd/3';
/** For nsenter, to get an ordinary user the rights that it has in the VM's namespace. */
const AS_OWNER = ['--user=/proc/self/fd/4', '--preserve-credentials'];

/** The sandbox keeps /etc and /run, where uid 0 would find passwords and the sockets of systemd and Docker. */
const HIDE_HOST = `
resolvers=$(cat /etc/resolv.conf || true)
mount -n -t tmpfs -o size=64k,mode=755 tmpfs /run
printf '%s\\n' "$resolvers" > /run/resolv.conf
mount -n --bind /run /etc
exec "$@"`;

export function uplinkMarkOf(folder: string): string {
  return `torpor-uplink-${basename(folder)}`;
}

export class Uplink {
  readonly #inTurn = pLimit(1);
  #slirp: MarkedProcess | undefined;
  #rules: string | undefined;

  constructor(private readonly vmm: VmmProcess) {}

  /** With the process that an earlier worker left, so that the guest's connections go on. */
  static async adopt(vmm: VmmProcess): Promise<Uplink> {
    const uplink = new Uplink(vmm);
    [uplink.#slirp] = await MarkedProcess.findAll(uplinkMarkOf(vmm.folder));
    return uplink;
  }

  set(firewall: Firewall): Promise<void> {
    return this.#inTurn(async () => {
      const isClosed = firewall.entries.length === 0;
      const rules = rulesetOf(isClosed ? { entries: [], own: [], bus: [] } : firewall);
      if (isClosed) await this.#slirp?.kill();
      if (rules !== this.#rules) {
        await this.#withNamespaces((fds) => load(rules, fds)).catch((error: unknown) => {
          // With no way out, rules only make a refusal quick. So any host can enforce that.
          if (!isClosed) throw error;
        });
      }
      this.#rules = rules;
      if (!isClosed && !(await this.#slirp?.isAlive()))
        await this.#withNamespaces((fds) => this.#startSlirp(fds));
    });
  }

  /** Call it once the VMM has ended, so that nothing starts again. */
  close(): Promise<void> {
    return this.#inTurn(() => this.#slirp?.kill());
  }

  /** Held open and then checked, so that the rules can reach no other namespace, least of all the host's. */
  async #withNamespaces(use: (fds: number[]) => Promise<void>): Promise<void> {
    const { process: vmm } = this.vmm;
    const fds: number[] = [];
    try {
      for (const kind of ['net', 'user']) fds.push(openSync(`/proc/${vmm.pid}/ns/${kind}`, 'r'));
      if (!(await vmm.isAlive())) throw failed('its machine has ended');
      if (fstatSync(fds[0] ?? -1).ino === statSync('/proc/self/ns/net').ino)
        throw failed('its machine was started without one. Evict the VM, and try again');
      await use(fds);
    } finally {
      fds.forEach(closeSync);
    }
  }

  async #startSlirp(namespaces: number[]): Promise<void> {
    const { folder } = this.vmm;
    const [mark, readyFile, logFile] = [
      uplinkMarkOf(folder),
      join(folder, 'uplink.ready'),
      join(folder, 'uplink.log'),
    ];
    // It takes no spare argument, so the mark is the name of the namespace's path.
    await remove(join(folder, mark));
    await symlink(NET_PATH, join(folder, mark));
    const command = [
      ...['prlimit', `--nofile=${MOST_CONNECTIONS}`, '--fsize=65536:', 'env', '--ignore-signal=XFSZ'],
      ...(isRoot() ? [] : ['nsenter', ...AS_OWNER]),
      // Its sandbox unmounts all that it does not need. Where mounts are shared, as under systemd, that would
      // reach the host.
      ...[
        unshareProgram(),
        '--mount',
        '--propagation=slave',
        ...(isRoot() ? ['sh', '-ec', HIDE_HOST, 'sh'] : []),
      ],
      ...['slirp4netns', '--configure', `--cidr=${UPLINK.range}`, '--disable-host-loopback', '--ready-fd=5'],
      ...['--enable-sandbox', '--enable-seccomp', '--netns-type=path', mark, UPLINK.tap],
    ];
    const [log, ready] = [openSync(logFile, 'w', 0o600), openSync(readyFile, 'w', 0o600)];
    try {
      const descriptors = ['ignore' as const, 'ignore' as const, log, ...namespaces, ready];
      this.#slirp = await MarkedProcess.start({ command, mark, cwd: folder, descriptors });
      for (const deadline = performance.now() + TIMEOUT_MS; fstatSync(ready).size === 0;) {
        await setTimeout(2);
        if ((await this.#slirp.isAlive()) && performance.now() < deadline) continue;
        await this.#slirp.kill();
        throw failed(`slirp4netns did not start (${(await readFile(logFile, 'utf8')).trim()})`);
      }
    } finally {
      [log, ready].forEach(closeSync);
    }
  }
}

async function load(rules: string, namespaces: number[]): Promise<void> {
  const user = isRoot() ? [] : AS_OWNER;
  const {
    failed: hasFailed,
    stderr,
    shortMessage,
  } = await execa('nsenter', [...user, `--net=${NET_PATH}`, 'nft', '-f', '-'], {
    stdio: [new TextEncoder().encode(rules), 'ignore', 'pipe', ...namespaces] as unknown as NonNullable<
      Options['stdio']
    >,
    env: { PATH: SEARCH_PATH },
    timeout: TIMEOUT_MS,
    reject: false,
  });
  if (hasFailed)
    throw failed(`nft did not load the rules (${String(stderr || shortMessage).split('\n')[0] ?? ''})`);
}

function failed(reason: string): TorporError {
  return new TorporError('machine_failed', `The VM's network could not be set up: ${reason}.`);
}
