// QEMU's emulation of SVM can deliver an injected interrupt twice. `helper_vmrun` delivers it and leaves its vector in
// `exception_index`, so it is delivered again if the emulator's main loop interrupts the virtual CPU just then. If a guest
// is entering its kernel from user mode, the second one finds the user's GS base in kernel mode. `error_entry` then faults
// until the entry stack overruns. QEMU 7.2, 10.0 and 11.1 all do this. Hardware does not, so only the emulated host uses this file.
import { execa } from 'execa';

/** An error quotes only the end of the console. That has the panic's place, or else its address just under the entry stack. */
const SIGNATURE = /(RIP: 0010:error_entry\+|CR2: fffffe[0-9a-f]{7}ff8)[^]{0,2000}Kernel panic/;
const MOST_TRIES = 3;

/** Runs a command, and again if it failed after a guest died of that fault. Returns whether it passed. */
export async function passesDespiteEmulator([program, ...args], output = process.stdout) {
  for (let tries = 1; ; tries++) {
    const running = execa(program, args, { all: true, stdin: 'ignore', reject: false });
    running.all.pipe(output, { end: false });
    const { failed, all } = await running;
    if (!failed || !SIGNATURE.test(all)) return !failed;
    const next = tries < MOST_TRIES ? 'Trying again' : 'Giving up';
    output.write(
      `A guest's kernel panicked in error_entry. That is a known fault of QEMU's emulation of SVM, not of Torpor or Firecracker. ${next} (try ${tries} of ${MOST_TRIES}).\n`,
    );
    if (tries === MOST_TRIES) return false;
  }
}
