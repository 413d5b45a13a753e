// Connects a VM's network namespace to the outside. nftables rules filter the guest's packets, and slirp4netns turns
// those that pass into ordinary sockets of the host. A VM with names in its policy, or with bound secrets, also gets an
// egress proxy.
import { closeSync, fstatSync, openSync, readFileSync, statSync } from 'node:fs';
import { readFile, rm, symlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { Mutex } from 'async-mutex';
import type { Options } from 'execa';
import type { EgressRefusal } from '../../schemas/values/egress.js';
import { namesOf } from '../../schemas/values/network.js';
import { DetachedProcess } from '../programs/detached-process.js';
import { pollUntil } from '../programs/poll.js';
import { failureOf } from '../programs/run.js';
import { isRoot, unshareProgram } from '../programs/user-namespace.js';
import { UPLINK } from './addresses.js';
import type { ProxyState } from './egress/control.js';
import { ProxyProcess, proxyUid } from './egress/proxy-process.js';
import { type BoundSecrets, NO_BOUND_SECRETS, proxySettingsOf } from './egress/proxy-settings.js';
import type { Firewall } from './firewall/rules.js';
import { type NetworkLimits, rulesetOf } from './firewall/ruleset.js';
import { AS_OWNER, enterNamespace, NET_PATH, setupError } from './namespace.js';

const TIMEOUT_MS = 30_000;
/** The descriptors that slirp4netns and the proxy get for themselves and for DNS queries. */
const SPARE_FILES = 1024;

export interface NetworkSettings extends Firewall {
  limits: NetworkLimits;
  bound?: BoundSecrets | undefined;
  onRefusal?: ((refusal: EgressRefusal) => void) | undefined;
}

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
  readonly #proxy: ProxyProcess;
  /** What the proxy was last sent, and its answer. */
  #proxied: { settings: string; state: ProxyState } | undefined;

  /** `vmm` is the process whose network namespace is connected, and `folder` is its machine's folder. */
  constructor(
    private readonly vmm: DetachedProcess,
    private readonly folder: string,
  ) {
    this.#proxy = new ProxyProcess(folder);
  }

  /** Takes over the processes that an earlier worker left, so that the guest's connections stay open. */
  async adopt(): Promise<void> {
    [this.#slirp] = await DetachedProcess.findAll(uplinkMarkOf(this.folder));
    await this.#proxy.adopt();
  }

  /** Loads the rules with nft, and starts the processes that should run and do not. An empty allow-list kills them. */
  set(settings: NetworkSettings): Promise<void> {
    return this.#mutex.runExclusive(async () => {
      const isClosed = settings.entries.length === 0;
      if (isClosed) await this.#killProcesses();
      const proxy = isClosed ? undefined : await this.#updateProxy(settings);
      const firewall = isClosed ? { entries: [], own: [], bus: [] } : settings;
      const rules = rulesetOf(firewall, settings.limits, proxy && { ...proxy, uid: proxyUid() });
      if (rules !== this.#rules) {
        await this.#withNamespaces((fds) => loadRules(rules, fds)).catch((error: unknown) => {
          // Without slirp4netns nothing gets out, and the rules only make a refusal quick. So any host can enforce a
          // closed network.
          if (!isClosed) throw error;
        });
      }
      this.#rules = rules;
      if (!isClosed && !(await this.#slirp?.isAlive()))
        await this.#withNamespaces((fds) => this.#startSlirp(fds, settings.limits));
    });
  }

  /** Call this after the VMM has ended, so that no `set` can start slirp4netns again. */
  close(): Promise<void> {
    return this.#mutex.runExclusive(() => this.#killProcesses());
  }

  async #killProcesses(): Promise<void> {
    await Promise.all([this.#slirp?.kill(), this.#proxy.kill()]);
  }

  /** Returns undefined if no proxy runs. One that is no longer needed stays until its connections have ended. */
  async #updateProxy({
    bound = NO_BOUND_SECRETS,
    onRefusal,
    ...firewall
  }: NetworkSettings): Promise<ProxyState | undefined> {
    const proxy = this.#proxy;
    const isNeeded = namesOf(firewall.entries).length + bound.secrets.length > 0;
    proxy.onRefusal = onRefusal;
    if (!(await proxy.isAlive())) {
      if (!isNeeded) return undefined;
      this.#proxied = undefined;
      await this.#withNamespaces((fds) => proxy.start(fds, maxFilesFor(firewall.limits)));
    }
    const proxySettings = proxySettingsOf(firewall, bound);
    const settings = JSON.stringify(proxySettings);
    if (!isNeeded || this.#proxied?.settings !== settings)
      this.#proxied = { settings, state: await proxy.configure(proxySettings) };
    const { state } = this.#proxied;
    if (isNeeded || state.boundPorts.length + state.connections > 0) return state;
    await proxy.kill();
    return undefined;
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

  async #startSlirp(namespaces: number[], limits: NetworkLimits): Promise<void> {
    const { folder } = this;
    const mark = uplinkMarkOf(folder);
    // slirp4netns takes no spare argument, so the mark is the name of a link to the namespace.
    await rm(join(folder, mark), { recursive: true, force: true });
    await symlink(NET_PATH, join(folder, mark));
    const command = [
      ['prlimit', `--nofile=${maxFilesFor(limits)}`, '--fsize=65536:', 'env', '--ignore-signal=XFSZ'],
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

/**
 * slirp4netns has a descriptor for each TCP connection and each UDP flow, and the proxy has two for each connection. An
 * ordinary user cannot give a process more than its own hard limit.
 */
function maxFilesFor({ connections }: NetworkLimits): number {
  const [, hardLimit] =
    /^Max open files +\S+ +(\d+)/m.exec(readFileSync('/proc/self/limits', 'latin1')) ?? [];
  return Math.min(2 * connections + SPARE_FILES, Number(hardLimit ?? Infinity));
}

async function loadRules(rules: string, namespaces: number[]): Promise<void> {
  const stdio = [new TextEncoder().encode(rules), 'ignore', 'pipe', ...namespaces];
  const failure = await failureOf([...enterNamespace(), 'nft', '-f', '-'], {
    stdio: stdio as unknown as NonNullable<Options['stdio']>,
    timeout: TIMEOUT_MS,
  });
  if (failure !== undefined) throw setupError(`nft did not load the rules (${failure})`);
}
