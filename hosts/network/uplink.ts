// Connects a VM's network namespace to the outside. nftables rules filter the guest's packets, and slirp4netns turns
// those that pass into ordinary sockets of the host.
import { closeSync, fstatSync, openSync, statSync } from 'node:fs';
import { readFile, rm, symlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { Mutex } from 'async-mutex';
import type { Options } from 'execa';
import { TorporError } from '../../schemas/errors.js';
import { DetachedProcess } from '../programs/detached-process.js';
import { pollUntil } from '../programs/poll.js';
import { failureOf } from '../programs/run.js';
import { isRoot, unshareProgram } from '../programs/user-namespace.js';
import { UPLINK } from './addresses.js';
import { type Firewall, rulesetOf } from './firewall/ruleset.js';

const TIMEOUT_MS = 30_000;
/** Each of a guest's connections takes one descriptor, and one of the host's ports. */
const MAX_CONNECTIONS = 4096;
/** Child processes get the VM's network namespace as descriptor 3, and its user namespace as descriptor 4. */
const NET_PATH = '/proc/self/fd/3';
/** The nsenter options that give an ordinary user the capabilities that it has in the VM's namespace. */
const AS_OWNER = ['--user=/proc/self/fd/4', '--preserve-credentials'];

/** The slirp4netns sandbox keeps /etc and /run, where root could reach passwords and sockets. This hides both. */
const HIDE_HOST = `
resolvers=$(cat /etc/resolv.conf || true)
mount -n -t tmpfs -o size=64k,mode=755 tmpfs /run
printf '%s\\n' "$resolvers" > /run/resolv.conf
mount -n --bind /run /etc
exec "$@"`;

/** The unique word on slirp4netns's command line by which a later worker finds that process. */
export function uplinkMarkOf(folder: string): string {
  return `torpor-uplink-${basename(folder)}`;
}

export class Uplink {
  readonly #mutex = new Mutex();
  #slirp: DetachedProcess | undefined;
  #rules: string | undefined;

  /** `vmm` is the process whose network namespace is connected, and `folder` is its machine's folder. */
  constructor(
    private readonly vmm: DetachedProcess,
    private readonly folder: string,
  ) {}

  /** Takes over the slirp4netns that an earlier worker left, so that the guest's connections stay open. */
  async adopt(): Promise<void> {
    [this.#slirp] = await DetachedProcess.findAll(uplinkMarkOf(this.folder));
  }

  /** Loads the rules with nft, and starts slirp4netns unless it runs. An empty allow-list kills slirp4netns. */
  set(firewall: Firewall): Promise<void> {
    return this.#mutex.runExclusive(async () => {
      const isClosed = firewall.entries.length === 0;
      const rules = rulesetOf(isClosed ? { entries: [], own: [], bus: [] } : firewall);
      if (isClosed) await this.#slirp?.kill();
      if (rules !== this.#rules) {
        await this.#withNamespaces((fds) => loadRules(rules, fds)).catch((error: unknown) => {
          // Without slirp4netns nothing gets out, and the rules only make a refusal quick. So any host can enforce a
          // closed network.
          if (!isClosed) throw error;
        });
      }
      this.#rules = rules;
      if (!isClosed && !(await this.#slirp?.isAlive()))
        await this.#withNamespaces((fds) => this.#startSlirp(fds));
    });
  }

  /** Call this after the VMM has ended, so that no `set` can start slirp4netns again. */
  close(): Promise<void> {
    return this.#mutex.runExclusive(async () => this.#slirp?.kill());
  }

  /**
   * Opens the VMM's namespaces, and only then checks that they are its own. Its pid could have been reused, and the
   * rules would then land in another VM's namespace or the host's.
   */
  async #withNamespaces(use: (fds: number[]) => Promise<void>): Promise<void> {
    const fds: number[] = [];
    try {
      for (const kind of ['net', 'user']) fds.push(openSync(`/proc/${this.vmm.pid}/ns/${kind}`, 'r'));
      if (!(await this.vmm.isAlive())) throw setupError('its machine has ended');
      if (fstatSync(fds[0] ?? -1).ino === statSync('/proc/self/ns/net').ino)
        throw setupError('its machine was started without one. Evict the VM, and try again');
      await use(fds);
    } finally {
      fds.forEach(closeSync);
    }
  }

  async #startSlirp(namespaces: number[]): Promise<void> {
    const { folder } = this;
    const mark = uplinkMarkOf(folder);
    // slirp4netns takes no spare argument, so the mark is the name of a link to the namespace.
    await rm(join(folder, mark), { recursive: true, force: true });
    await symlink(NET_PATH, join(folder, mark));
    const command = [
      ['prlimit', `--nofile=${MAX_CONNECTIONS}`, '--fsize=65536:', 'env', '--ignore-signal=XFSZ'],
      isRoot() ? [] : ['nsenter', ...AS_OWNER],
      // The sandbox unmounts all that it does not need. With shared mounts, as under systemd, that would reach the host.
      [unshareProgram(), '--mount', '--propagation=slave'],
      isRoot() ? ['sh', '-ec', HIDE_HOST, 'sh'] : [],
      ['slirp4netns', '--configure', `--cidr=${UPLINK.range}`, '--disable-host-loopback', '--ready-fd=5'],
      ['--enable-sandbox', '--enable-seccomp', '--netns-type=path', mark, UPLINK.tap],
    ].flat();
    const logFile = join(folder, 'uplink.log');
    const log = openSync(logFile, 'w', 0o600);
    const ready = openSync(join(folder, 'uplink.ready'), 'w', 0o600);
    try {
      const descriptors = ['ignore' as const, 'ignore' as const, log, ...namespaces, ready];
      const slirp = await DetachedProcess.start({ command, mark, cwd: folder, descriptors });
      this.#slirp = slirp;
      const isReady = (): boolean => fstatSync(ready).size > 0;
      const isReadyOrGone = async (): Promise<boolean> => isReady() || !(await slirp.isAlive());
      await pollUntil(isReadyOrGone, { intervalMs: 2, timeoutMs: TIMEOUT_MS });
      if (isReady() && (await slirp.isAlive())) return;
      await slirp.kill();
      throw setupError(`slirp4netns did not start (${(await readFile(logFile, 'utf8')).trim()})`);
    } finally {
      [log, ready].forEach(closeSync);
    }
  }
}

async function loadRules(rules: string, namespaces: number[]): Promise<void> {
  const user = isRoot() ? [] : AS_OWNER;
  const stdio = [new TextEncoder().encode(rules), 'ignore', 'pipe', ...namespaces];
  const failure = await failureOf(['nsenter', ...user, `--net=${NET_PATH}`, 'nft', '-f', '-'], {
    stdio: stdio as unknown as NonNullable<Options['stdio']>,
    timeout: TIMEOUT_MS,
  });
  if (failure !== undefined) throw setupError(`nft did not load the rules (${failure})`);
}

function setupError(reason: string): TorporError {
  return new TorporError('machine_failed', `The VM's network could not be set up: ${reason}.`);
}
