// Helpers for the commands that run a host. The host's code is imported lazily, because it loads a native
// module that a machine with only the client may not have.
import type { Logger } from 'pino';
import { z } from 'zod';
import type { Host } from '../../../hosts/worker/startup/host.js';
import { TorporError } from '../../../schemas/errors.js';
import { note } from '../output/print.js';

const LogLine = z.object({
  msg: z.string(),
  vm: z.string().optional(),
  err: z.object({ message: z.string() }).optional(),
});

/** Logs warnings and errors as plain lines, for a person at a terminal. */
export async function plainLogger(): Promise<Logger> {
  const { pino } = await import('pino');
  const write = (line: string): void => {
    const { msg, vm, err } = LogLine.parse(JSON.parse(line));
    note([vm && `${vm}:`, msg, err?.message].filter(Boolean).join(' '));
  };
  return pino({ level: 'warn' }, { write });
}

/** Throws if this machine lacks something that VMs need. With `fix`, it first runs apt-get as root to install it. */
export async function requireHostPrograms({ fix }: { fix: boolean }): Promise<void> {
  const { checkRequirements, installPackages } = await import('../../../hosts/tools/local/requirements.js');
  let missing = (await checkRequirements()).filter(({ status }) => status === 'missing');
  const packages = missing.flatMap((finding) => finding.packages ?? []);
  if (fix && packages.length > 0) {
    await installPackages(packages, note);
    missing = (await checkRequirements()).filter(({ status }) => status === 'missing');
  }
  if (missing.length === 0) return;
  const names = missing.map(({ name }) => name).join(', ');
  const remedies = missing.map(({ packages, detail }) =>
    packages ? `Run "torpor doctor${fix ? '' : ' --fix'}".` : detail,
  );
  throw new TorporError('not_installed', `This machine lacks: ${names}. ${[...new Set(remedies)].join(' ')}`);
}

/** Waits for the host to stop, and fails if some VM could not be put to sleep. */
export async function untilStopped(host: Host): Promise<void> {
  const awake = [...(await host.stopped)].filter(([, ending]) => ending === 'awake').map(([vm]) => vm);
  if (awake.length === 0) return;
  throw new TorporError(
    'machine_failed',
    `These VMs could not be hibernated, and stay paused until the host is back or is taken over: ${awake.join(', ')}.`,
  );
}
