// Runs test files inside the emulated KVM host. Each runs by itself, so that a fault of the emulator repeats only one.
import { passesDespiteEmulator } from './emulator-fault.js';

for (const file of process.argv.slice(2))
  if (!(await passesDespiteEmulator([process.execPath, 'scripts/test.js', file]))) process.exitCode = 1;
