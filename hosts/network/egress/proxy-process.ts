// The worker's end of one VM's egress proxy. The proxy is a process of its own in the VM's network namespace, so it goes
// on while the worker is away, and a guest that keeps it busy delays no other VM.
import { closeSync, existsSync, openSync } from 'node:fs';
import { readFile, rm } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { basename, join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import pTimeout from 'p-timeout';
import { messageOf } from '../../../schemas/errors.js';
import { parseJson } from '../../../schemas/parsing/parse.js';
import type { EgressRefusal } from '../../../schemas/values/egress.js';
import { DetachedProcess } from '../../programs/detached-process.js';
import { pollUntil } from '../../programs/poll.js';
import { tryConnect } from '../../programs/unix-socket.js';
import { isRoot } from '../../programs/user-namespace.js';
import { DROP_CAPABILITIES, enterNamespace, setupError } from '../namespace.js';
import { ProxyMessage, type ProxySettings, type ProxyState } from './control.js';

const PROGRAM = fileURLToPath(new URL('./proxy/main.js', import.meta.url));
const SOCKET_FILE = 'egress.sock';
const LOG_FILE = 'egress.log';
const TIMEOUT_MS = 30_000;
const HEAP_MIB = 256;
/** Lets the proxy listen on ports 53, 80 and 443 without a capability. It changes only the VM's namespace. */
const OPEN_LOW_PORTS = 'echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start; exec "$@"';
/** On a host that runs as root, the proxy runs as the user "nobody". */
const NOBODY = 65_534;

/** The unique word on the proxy's command line by which a later worker finds that process. */
export function proxyMarkOf(folder: string): string {
  return `torpor-egress-${basename(folder)}`;
}

/** The proxy's user inside the namespace. An ordinary user is root there. */
export function proxyUid(): number {
  return isRoot() ? NOBODY : 0;
}

/** Its caller makes one call at a time. */
export class ProxyProcess {
  onRefusal: ((refusal: EgressRefusal) => void) | undefined;
  #process: DetachedProcess | undefined;
  #socket: Socket | undefined;
  #onApplied: ((state: ProxyState | undefined) => void) | undefined;

  constructor(private readonly folder: string) {}

  /** Takes over the proxy that an earlier worker left. */
  async adopt(): Promise<void> {
    // Most machines never had a proxy, and a search reads the command line of every process.
    if (existsSync(join(this.folder, LOG_FILE)))
      [this.#process] = await DetachedProcess.findAll(proxyMarkOf(this.folder));
  }

  async isAlive(): Promise<boolean> {
    return (await this.#process?.isAlive()) ?? false;
  }

  /** `namespaces` are the descriptors of the VM's network and user namespaces. */
  async start(namespaces: number[], maxFiles: number): Promise<void> {
    const { folder } = this;
    const mark = proxyMarkOf(folder);
    await this.kill();
    await rm(join(folder, SOCKET_FILE), { force: true });
    const command = [
      // A core file would hold the secrets.
      ['prlimit', '--core=0', `--nofile=${maxFiles}`, '--fsize=65536:'],
      enterNamespace(),
      ['sh', '-ec', OPEN_LOW_PORTS, 'sh'],
      isRoot() ? [] : DROP_CAPABILITIES,
      [process.execPath, `--max-old-space-size=${HEAP_MIB}`, PROGRAM, SOCKET_FILE, String(proxyUid()), mark],
    ].flat();
    const log = openSync(join(folder, LOG_FILE), 'w', 0o600);
    try {
      const descriptors = ['ignore' as const, 'ignore' as const, log, ...namespaces];
      this.#process = await DetachedProcess.start({ command, mark, cwd: folder, descriptors });
    } finally {
      closeSync(log);
    }
  }

  /** Returns once the settings are in force. A proxy that does not answer is killed, as it may allow too much. */
  async configure(settings: ProxySettings): Promise<ProxyState> {
    try {
      const socket = this.#socket?.writable ? this.#socket : await this.#connect();
      const applied = new Promise<ProxyState | undefined>((resolve) => (this.#onApplied = resolve));
      socket.write(`${JSON.stringify(settings)}\n`);
      const state = await pTimeout(applied, { milliseconds: TIMEOUT_MS, message: 'it does not answer' });
      if (!state) throw new Error('it has ended');
      return state;
    } catch (error) {
      await this.kill();
      const log = await readFile(join(this.folder, LOG_FILE), 'utf8').catch(() => '');
      const reason = /^.*Error.*$/m.exec(log)?.[0] ?? (log.trim().slice(-200) || messageOf(error));
      throw setupError(`the egress proxy failed (${reason})`);
    }
  }

  async kill(): Promise<void> {
    this.#socket?.destroy();
    await this.#process?.kill();
    this.#process = undefined;
  }

  async #connect(): Promise<Socket> {
    const connectOnce = async (): Promise<Socket | undefined> => {
      if (!(await this.isAlive())) throw new Error('it has ended');
      return tryConnect(join(this.folder, SOCKET_FILE));
    };
    const socket = await pollUntil(connectOnce, { intervalMs: 2, timeoutMs: TIMEOUT_MS });
    if (!socket) throw new Error('it did not start');
    this.#socket = socket.unref().on('close', () => {
      if (this.#socket === socket) this.#onApplied?.(undefined);
    });
    createInterface({ input: socket })
      .on('error', () => socket.destroy())
      .on('line', (line) => this.#receive(socket, line));
    return socket;
  }

  #receive(socket: Socket, line: string): void {
    let message: ProxyMessage;
    try {
      message = parseJson(ProxyMessage, Buffer.from(line), 'message of the egress proxy');
    } catch {
      // The proxy was killed in the middle of a line.
      return void socket.destroy();
    }
    if ('applied' in message) this.#onApplied?.(message.applied);
    else this.onRefusal?.(message.refused);
  }
}
