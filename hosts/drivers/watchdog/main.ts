// The watchdog process. It pauses a host's VMs when the lease ends, even if the worker is stuck or dead. No other
// process sends SIGSTOP or SIGCONT, so a late pause cannot overtake the resume that follows it. It imports only Node's
// own modules, because every host runs a watchdog. watchdog.ts sends it these lines on stdin: "until MS" (the lease's
// end, in the host's uptime), and "guard", "resume", "hold" or "drop" with a machine's mark.
import { readdirSync, readFileSync } from 'node:fs';
import { uptime } from 'node:os';
import { createInterface } from 'node:readline';

const TICK_MS = 100;

/** The machines, by the mark on their command line. A held machine stays paused, whatever the lease says. */
const machines = new Map<string, { isHeld: boolean; isPaused: boolean | undefined }>();
let leaseEndMs = 0;
let hasWorker = true;

function enforce(): void {
  const hasLeaseEnded = uptime() * 1000 >= leaseEndMs;
  const signals = new Map<string, NodeJS.Signals>();
  for (const [mark, machine] of machines) {
    if (machine.isPaused === (hasLeaseEnded || machine.isHeld)) continue;
    machine.isPaused = hasLeaseEnded || machine.isHeld;
    signals.set(mark, machine.isPaused ? 'SIGSTOP' : 'SIGCONT');
  }
  if (signals.size > 0) sendSignals(signals);
  if (!hasWorker && [...machines.values()].every(({ isPaused }) => isPaused)) process.exit(0);
}

function sendSignals(signals: Map<string, NodeJS.Signals>): void {
  for (const pid of readdirSync('/proc').filter((name) => /^\d+$/.test(name))) {
    try {
      const mark = readFileSync(`/proc/${pid}/cmdline`, 'latin1')
        .split('\0')
        .find((word) => signals.has(word));
      if (mark !== undefined) process.kill(Number(pid), signals.get(mark));
    } catch {
      // The process has ended since it was listed.
    }
  }
}

createInterface({ input: process.stdin })
  .on('line', (line) => {
    const [command, argument = ''] = line.split(' ');
    // "resume" follows a restart of the watchdog. The earlier watchdog may have paused the machine, or not.
    const isPaused = command === 'resume' ? undefined : (machines.get(argument)?.isPaused ?? false);
    if (command === 'until') leaseEndMs = Number(argument);
    else if (command === 'drop') machines.delete(argument);
    else machines.set(argument, { isHeld: command === 'hold', isPaused });
    enforce();
  })
  .on('close', () => (hasWorker = false));
setInterval(enforce, TICK_MS);
