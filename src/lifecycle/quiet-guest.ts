// Tells an agent that will never ask for a message from one that is slow to start. A slow one computes, reads its
// disk or downloads. One that does none of these is waiting for something else.

/** A server that has opened its port has finished starting. */
const QUIET_SERVER_MS = 20_000;
/** Any other program may be waiting for a service, or sleeping between retries. */
const QUIET_MS = 120_000;
/** An idle server's timers stay well below these, also under emulation. */
const BUSY_SHARE_OF_CPU = 0.05;
const BUSY_BYTES_PER_MS = 4;

/** A guest's counters, which only grow. Its clock stands still while its machine is paused. */
export interface Usage {
  uptimeMs: number;
  cpuMs: number;
  /** The bytes read from the disk and the network. */
  readBytes: number;
  /** Some process has a TCP port open. */
  isListening: boolean;
}

export interface Quiet {
  latest: Usage;
  /** For how long the guest had done nothing when `latest` was read. */
  forMs: number;
}

export function quietAfter(before: Quiet | undefined, latest: Usage): Quiet {
  if (!before) return { latest, forMs: 0 };
  const passedMs = latest.uptimeMs - before.latest.uptimeMs;
  const wasBusy =
    latest.isListening !== before.latest.isListening ||
    latest.cpuMs - before.latest.cpuMs > passedMs * BUSY_SHARE_OF_CPU ||
    latest.readBytes - before.latest.readBytes > passedMs * BUSY_BYTES_PER_MS;
  return { latest, forMs: wasBusy ? 0 : before.forMs + passedMs };
}

/** The error for a message that the agent has not asked for, or undefined while it still may. */
export function whyNeverAsks({ latest, forMs }: Quiet): string | undefined {
  if (forMs < (latest.isListening ? QUIET_SERVER_MS : QUIET_MS)) return undefined;
  const idle = `has been idle for ${Math.round(forMs / 1000)} s`;
  const remedy =
    'To take messages, an agent calls serve() of the library or GET /next, or runs under torpor-each.';
  return latest.isListening
    ? `The agent has never asked for a message. It listens on a port, and ${idle}. Reach a server with "torpor vm forward", or name its port and path in the option "http" to have messages posted to it. ${remedy}`
    : `The agent has never asked for a message, and ${idle}. ${remedy}`;
}
