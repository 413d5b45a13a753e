// What the commands that run a host share. The host's code is imported late: it loads a native module, which
// a machine that only uses the client need not have.
import { type Command, Option } from 'commander';
import type { Logger } from 'pino';
import { z } from 'zod';
import type { Host, HostOptions } from '../../hosts/worker/host.js';
import { TorporError } from '../../schemas/errors.js';
import { integer } from './arguments.js';
import { note } from './output.js';

export const STOPPING = 'Hibernating every VM. Press Ctrl-C again to leave them running for the next start.';

export type HostFlags = Pick<HostOptions, 'store' | 'maxMemoryMib' | 'driver' | 'cpu' | 'secrets'>;

export function withHostFlags(command: Command): Command {
  return command
    .option(
      '--store <folder>',
      'where snapshots last, the same for all hosts (default: "store" in the data folder)',
      folderOnly,
    )
    .option(
      '--max-memory-mib <n>',
      'the most memory that a VM of the default template may have (default: 1024)',
      integer(128, 65_536),
    )
    .option(
      '--secrets <file>',
      'where secrets come from, and which templates may have them (default: secrets.yaml in the data folder)',
    )
    .addOption(
      new Option('--driver <name>', 'what runs the VMs; "auto" is Firecracker wherever that works')
        .choices(['auto', 'firecracker', 'qemu'])
        .default('auto'),
    )
    .option(
      '--cpu <baseline>',
      'the CPU that new VMs see, so that they can move to any host that has it: a QEMU model, or a Firecracker CPU template by name or path',
    );
}

function folderOnly(text: string): string {
  if (/^[a-z0-9]+:\/\//i.test(text))
    throw new TorporError(
      'unsupported',
      'This release stores snapshots only in a folder. Give --store a path.',
    );
  return text;
}

const LogLine = z.object({
  msg: z.string(),
  vm: z.string().optional(),
  err: z.object({ message: z.string() }).optional(),
});

/** Warnings and errors as plain lines, for a person at a terminal. */
export async function plainLogger(): Promise<Logger> {
  const { pino } = await import('pino');
  const write = (line: string): void => {
    const { msg, vm, err } = LogLine.parse(JSON.parse(line));
    note([vm && `${vm}:`, msg, err?.message].filter(Boolean).join(' '));
  };
  return pino({ level: 'warn' }, { write });
}

/** With `fix`, installs what is missing. */
export async function requireMachine({ fix }: { fix: boolean }): Promise<void> {
  const { examine, installPackages } = await import('../../hosts/local/requirements.js');
  let missing = (await examine()).filter(({ status }) => status === 'missing');
  const packages = missing.flatMap((finding) => finding.packages ?? []);
  if (fix && packages.length > 0) {
    await installPackages(packages, note);
    missing = (await examine()).filter(({ status }) => status === 'missing');
  }
  if (missing.length === 0) return;
  const names = missing.map(({ name }) => name).join(', ');
  throw new TorporError(
    'not_installed',
    `This machine lacks: ${names}. Run "torpor doctor${fix ? '' : ' --fix'}".`,
  );
}

/** Waits for the host to stop, and fails if some VM could not be put to sleep. */
export async function untilStopped(host: Host): Promise<void> {
  const awake = [...(await host.stopped)].filter(([, ending]) => ending === 'awake').map(([vm]) => vm);
  if (awake.length === 0) return;
  throw new TorporError(
    'machine_failed',
    `These VMs could not be hibernated, and run on until the host is back: ${awake.join(', ')}.`,
  );
}
