import { mkdtemp, readdir, readFile, readlink, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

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
  for (const { pid } of await machinesIn(folder)) kill(pid);
  await rm(folder, { recursive: true, force: true, maxRetries: 5 });
}

/** The VMM processes that work in this folder, as the kernel lists them. */
export async function machinesIn(folder) {
  const found = [];
  for (const entry of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
    const commandLine = await readFile(`/proc/${entry}/cmdline`, 'utf8').catch(() => '');
    const token = /^qemu.*\0-name\0torpor-(\w+)\0/.exec(commandLine)?.[1];
    const cwd = token && (await readlink(`/proc/${entry}/cwd`).catch(() => ''));
    if (cwd?.startsWith(`${folder}/`)) found.push({ pid: Number(entry), token });
  }
  return found;
}

function kill(pid) {
  try {
    process.kill(pid, 'SIGKILL');
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}
