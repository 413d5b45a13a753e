// An ordinary user needs a user namespace for a VM's network, for Firecracker, and to unpack an OCI image.
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { failureOf } from './run.js';

export function isRoot(): boolean {
  return process.getuid?.() === 0;
}

/** The copy of `unshare` that AppArmor allows to make user namespaces. "torpor doctor --fix" installs it. */
export function allowedUnshareOf(uid: number | string): string {
  return `/usr/local/lib/torpor/unshare-${uid}`;
}

export function unshareProgram(): string {
  const allowed = allowedUnshareOf(process.getuid?.() ?? 0);
  return existsSync(allowed) ? allowed : 'unshare';
}

interface NamespaceRefusal {
  /** A clause that names the cause and the remedy. */
  reason: string;
  isByAppArmor: boolean;
}

/** Returns why this user cannot work in a user namespace. Returns undefined if it can, or is root and needs none. */
export async function userNamespaceRefusal(): Promise<NamespaceRefusal | undefined> {
  if (isRoot()) return undefined;
  // AppArmor lets the namespace be made, but takes away the capabilities in it. A second `unshare` tests for those.
  const failure = await unshareFailure(['--map-root-user', unshareProgram(), '--net', 'true']);
  if (failure === undefined) return undefined;
  for (const name of ['user.max_user_namespaces', 'kernel.unprivileged_userns_clone']) {
    const reason = `user namespaces are turned off (raise ${name} in /etc/sysctl.d)`;
    if ((await readSysctl(name)) === '0') return { reason, isByAppArmor: false };
  }
  const isByAppArmor = (await readSysctl('kernel.apparmor_restrict_unprivileged_userns')) === '1';
  const reason = isByAppArmor
    ? 'AppArmor denies user namespaces to this user (to allow them, run "torpor doctor --fix --allow-user-namespaces")'
    : `a user namespace cannot be made (${failure}; a container or a chroot may forbid it)`;
  return { reason, isByAppArmor };
}

/** Returns why this user cannot change the owners of files in a user namespace, or undefined if it can. */
export async function ownersObstacle(): Promise<string | undefined> {
  if (isRoot()) return undefined;
  const refusal = await userNamespaceRefusal();
  if (refusal) return refusal.reason;
  const failure = await unshareFailure(['--map-auto', '--map-root-user', 'true']);
  return (
    failure &&
    `this user has no range of user ids (${failure}; install the package uidmap, and add a range with "sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 $USER")`
  );
}

function unshareFailure(args: string[]): Promise<string | undefined> {
  return failureOf([unshareProgram(), ...args], { timeout: 60_000 });
}

async function readSysctl(name: string): Promise<string> {
  return (await readFile(`/proc/sys/${name.replace('.', '/')}`, 'utf8').catch(() => '')).trim();
}
