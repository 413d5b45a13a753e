import { closeSync, openSync } from 'node:fs';
import { readFile, stat, truncate } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { basename, join } from 'node:path';
import { TorporError } from '../../schemas/errors.js';
import { MIB } from '../../schemas/limits.js';
import { Uplink } from '../network/uplink.js';
import { DetachedProcess } from '../programs/detached-process.js';
import { pollUntil } from '../programs/poll.js';
import { tryConnect } from '../programs/unix-socket.js';
import { CONSOLE_TAIL_BYTES } from './guest-end.js';

const LOG_FILE = 'vmm.log';
const MAX_LOG_BYTES = MIB;
const LOG_TRIM_MS = 10_000;
const CONNECT_TIMEOUT_MS = 30_000;
const NO_REASON = 'it gave no reason';

/** The word on a VMM's command line by which its process is found. */
export function markOf(folder: string): string {
  return `torpor-${basename(folder)}`;
}

/** The end of what the folder's VMM has printed, also if it is gone. */
export async function logTailIn(folder: string): Promise<string> {
  return (await readLogIn(folder)).slice(-CONSOLE_TAIL_BYTES);
}

function readLogIn(folder: string): Promise<string> {
  return readFile(join(folder, LOG_FILE), 'utf8').catch(() => '');
}

/** The virtual machine monitor (QEMU or Firecracker) that runs one machine, with its log and its network uplink. */
export class VmmProcess {
  readonly uplink: Uplink;

  private constructor(
    readonly process: DetachedProcess,
    readonly folder: string,
  ) {
    this.uplink = new Uplink(process, folder);
  }

  /** `command` must include `markOf(folder)`. With `hasSocket`, its descriptor 3 leads to `process.socket`. */
  static async start(
    command: string[],
    folder: string,
    { hasSocket = false, cwd = folder } = {},
  ): Promise<VmmProcess> {
    const log = openSync(join(folder, LOG_FILE), 'a', 0o600);
    try {
      const descriptors = ['ignore' as const, log, log, ...(hasSocket ? ['pipe' as const] : [])];
      const process = await DetachedProcess.start({ command, mark: markOf(folder), cwd, descriptors });
      return new VmmProcess(process, folder);
    } finally {
      closeSync(log);
    }
  }

  static async find(folder: string): Promise<VmmProcess | undefined> {
    const [found] = await DetachedProcess.findAll(markOf(folder));
    return found && new VmmProcess(found, folder);
  }

  /** Connects to a socket under the folder as soon as the process listens on it. */
  async connect(path: string): Promise<Socket> {
    const connectOnce = async (): Promise<Socket | undefined> => {
      const socket = await tryConnect(join(this.folder, path));
      if (!socket) await this.assertAlive();
      return socket;
    };
    const socket = await pollUntil(connectOnce, { intervalMs: 2, timeoutMs: CONNECT_TIMEOUT_MS });
    if (socket) return socket;
    const message = `The VMM did not open ${basename(path)} in ${CONNECT_TIMEOUT_MS / 1000} s. The host may be overloaded.`;
    throw new TorporError('timeout', message);
  }

  async assertAlive(): Promise<void> {
    if (await this.process.isAlive()) return;
    throw new TorporError('machine_failed', `The VMM ended: ${await this.failureReason()}`);
  }

  async kill(): Promise<void> {
    await this.process.kill();
    await this.uplink.close();
  }

  readLog(): Promise<string> {
    return readLogIn(this.folder);
  }

  clearLog(): Promise<void> {
    return truncate(join(this.folder, LOG_FILE));
  }

  /** The end of the VMM's output, for an error message. It is never empty. */
  async failureReason(): Promise<string> {
    return (await this.outputTail()) || NO_REASON;
  }

  /** The end of the VMM's output, and of the guest's console, if the driver sends the console there. */
  async outputTail(): Promise<string> {
    const log = await logTailIn(this.folder);
    // QEMU's warnings about "vmdescription" and a network card with no peer are harmless.
    const isRelevant = (line: string): boolean => line !== '' && !/vmdescription|has no peer/.test(line);
    return log.slice(-8000).split(/\r?\n/).filter(isRelevant).join('\n').slice(-1200);
  }

  /**
   * Waits until the VMM closes `socket`, and returns why it ended. Until then the log is kept short, because a guest
   * can make the VMM write to it.
   */
  async untilEnded(socket: Socket): Promise<string> {
    const trim = async (): Promise<void> => {
      if ((await stat(join(this.folder, LOG_FILE))).size > MAX_LOG_BYTES) await this.clearLog();
    };
    // A trim can fail, because the folder is removed a moment before the connection closes.
    const timer = setInterval(() => void trim().catch(() => undefined), LOG_TRIM_MS).unref();
    if (!socket.closed) await new Promise((resolve) => socket.once('close', resolve).resume());
    clearInterval(timer);

    const [exit, printed] = await Promise.all([this.process.exit(), this.outputTail()]);
    const killed = exit?.signal && `it was killed by ${exit.signal}`;
    // A VMM exits with 0 when its guest reboots.
    const rebooted = exit?.exitCode === 0 && 'its guest crashed or shut down';
    return [killed ?? rebooted, printed].filter(Boolean).join(': ') || NO_REASON;
  }
}
