// Loaded into "torpor up" with --import. Kills it and its server after the write that KILL_AFTER_WRITE counts.
import { readFileSync } from 'node:fs';
import { Bus } from '#dist/src/bus/bus.js';
import { cuttingOff } from './cut-off.js';

Bus.connect = cuttingOff(Number(process.env.KILL_AFTER_WRITE), () => {
  const children = readFileSync(`/proc/self/task/${process.pid}/children`, 'utf8').match(/\d+/g) ?? [];
  for (const pid of [...children, process.pid]) process.kill(Number(pid), 'SIGKILL');
});
