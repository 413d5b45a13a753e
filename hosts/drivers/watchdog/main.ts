// Pauses a host's VMs when its lease ends, even if the worker is stuck or dead. It alone sends these signals, so a
// late pause cannot overtake the resume that follows it. It loads nothing but Node, as each host has one.
import { readdirSync, readFileSync } from 'node:fs';
import { uptime } from 'node:os';
import { createInterface } from 'node:readline';

const TICK_MS = 100;

/** By the mark on its command line. A held one stays paused whatever the lease. */
const machines = new Map<string, { isHeld: boolean; isPaused: boolean | undefined }>();
let untilMs = 0;
let hasWorker = true;

function enforce(): void {
  const hasEnded = uptime() * 1000 >= untilMs;
  const signals = new Map<string, NodeJS.Signals>();
  for (const [mark, machine] of machines) {
    if (machine.isPaused === (hasEnded || machine.isHeld)) continue;
    machine.isPaused = hasEnded || machine.isHeld;
    signals.set(mark, machine.isPaused ? 'SIGSTOP' : 'SIGCONT');
  }
  if (signals.size > 0) send(signals);
  if (!hasWorker && [...machines.values()].every(({ isPaused }) => isPaused)) process.exit(0);
}

function send(signals: Map<string, NodeJS.Signals>): void {
  for (const pid of readdirSync('/proc').filter((name) => /^\d+$/.test(name))) {
    try {
      const mark = readFileSync(`/proc/${pid}/cmdline`, 'latin1')
        .split('\0')
        .find((word) => signals.has(word));
      if (mark !== undefined) process.kill(Number(pid), signals.get(mark));
    } catch {
      // It has ended since it was listed.
    }
  }
}

createInterface({ input: process.stdin })
  .on('line', (line) => {
    const [order, argument = ''] = line.split(' ');
    const isPaused = machines.get(argument)?.isPaused;
    if (order === 'until') untilMs = Number(argument);
    else if (order === 'drop') machines.delete(argument);
    // What an earlier watchdog did to one that is resumed is not known.
    else
      machines.set(argument, {
        isHeld: order === 'hold',
        isPaused: order === 'resume' ? undefined : (isPaused ?? false),
      });
    enforce();
  })
  .on('close', () => (hasWorker = false));
setInterval(enforce, TICK_MS);
