import { existsSync } from 'node:fs';
import { mkdtemp, readdir, readFile, readlink, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { releaseCgroup } from '#dist/hosts/drivers/firecracker/cgroup.js';
import { until } from './until.js';

export function makeFolder() {
  return mkdtemp(join(tmpdir(), 'torpor-test-'));
}

/** A folder that is removed when the test ends. */
export async function folderFor(t) {
  const folder = await makeFolder();
  t.after(() => removeFolder(folder));
  return folder;
}

/** Also ends the VMs that were started in it. */
export async function removeFolder(folder) {
  await killProcessesIn(folder);
  const names = await readdir(folder, { recursive: true }).catch(() => []);
  for (const name of names.filter((path) => basename(path) === 'uid'))
    await releaseCgroup(join(folder, dirname(name)));
  await rm(folder, { recursive: true, force: true, maxRetries: 5 });
}

export async function killProcessesIn(folder) {
  for (const { pid } of await processesIn(folder, { withSpares: true })) kill(pid);
}

/** The VMM processes that work in this folder, as the kernel lists them. */
export async function machinesIn(folder) {
  return (await processesIn(folder)).filter(({ isUplink }) => !isUplink);
}

/** With those that carry the VMs' traffic. Each process logs to its machine's folder, also from a jail. */
export async function processesIn(folder, { withSpares = false } = {}) {
  const [found, spares] = [[], new Set()];
  for (const entry of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
    const { log, commandLine = '' } = await until(`process ${entry} shows its command`, () =>
      inspect(entry, folder),
    );
    const [, uplink, token] = /\0torpor-(uplink-|egress-)?([0-9a-f]{32})\0/.exec(commandLine) ?? [];
    if (!token) continue;
    // A host's data folder may be mounted where only its VMMs see it.
    if (['', `/proc/${entry}/root`].some((root) => isSpareFolder(root + dirname(log)))) spares.add(token);
    found.push({ pid: Number(entry), token, isUplink: uplink !== undefined, isProxy: uplink === 'egress-' });
  }
  return found
    .map((one) => ({ ...one, isSpare: spares.has(one.token) }))
    .filter(({ isSpare }) => withSpares || !isSpare);
}

/**
 * Returns a process's log file and command line, or `{}` if its log is outside `folder`. Returns undefined in the
 * middle of an `exec`, when the process has no command line.
 */
async function inspect(pid, folder) {
  const log = await readlink(`/proc/${pid}/fd/2`).catch(() => '');
  if (!log.startsWith(`${folder}/`)) return {};
  const commandLine = await readFile(`/proc/${pid}/cmdline`, 'utf8').catch(() => '');
  return commandLine === '' ? undefined : { log, commandLine };
}

/** It has the empty VMM that a host keeps ready. */
export function isSpareFolder(folder) {
  return existsSync(join(folder, 'spare'));
}

function kill(pid) {
  try {
    process.kill(pid, 'SIGKILL');
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}
