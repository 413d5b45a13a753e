// Finds out whether this host can give a VM a network, by setting one up for a shell that stands in for a VMM.
import { randomBytes } from 'node:crypto';
import { constants } from 'node:fs';
import { mkdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { messageOf } from '../../schemas/errors.js';
import { DetachedProcess } from '../programs/detached-process.js';
import { pollUntil } from '../programs/poll.js';
import { failureOf } from '../programs/run.js';
import { findProgram, isAccessible } from '../programs/search.js';
import { isRoot, userNamespaceRefusal } from '../programs/user-namespace.js';
import { DEFAULT_NETWORK_LIMITS } from './firewall/ruleset.js';
import { inNamespace } from './namespace.js';
import { Uplink, uplinkMarkOf } from './uplink.js';

const TRIAL_SECONDS = 60;

/** Returns why a VMM cannot have a network namespace with a tap device, or undefined if it can. */
export async function namespaceObstacle(): Promise<string | undefined> {
  const missing = await missingProgram(['ip', 'unshare']);
  if (missing !== undefined) return missing;
  if (!(await isAccessible('/dev/net/tun', constants.R_OK | constants.W_OK)))
    return '/dev/net/tun is missing or not open to this user (sudo chmod 666 /dev/net/tun)';
  const failure = await failureOf(inNamespace(['true']));
  if (failure === undefined) return undefined;
  const remedy = isRoot() ? '; a container must be privileged' : '';
  const refusal = await userNamespaceRefusal();
  return refusal?.reason ?? `a network namespace cannot be made (${failure}${remedy})`;
}

/** Returns why only the policy `none` can be enforced, or undefined if every policy can. The trial sends no packet. */
export async function networkObstacle(): Promise<string | undefined> {
  const obstacle = (await missingProgram(['nft', 'slirp4netns'])) ?? (await namespaceObstacle());
  if (obstacle !== undefined) return obstacle;
  const folder = join(tmpdir(), `trial-${randomBytes(16).toString('hex')}`);
  const mark = `torpor-${basename(folder)}`;
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    const command = inNamespace(['sh', '-c', `: > ready; exec sleep ${TRIAL_SECONDS}`, mark]);
    const descriptors: 'ignore'[] = ['ignore', 'ignore', 'ignore'];
    const shell = await DetachedProcess.start({ command, mark, cwd: folder, descriptors });
    const uplink = new Uplink(shell, folder);
    try {
      const isReadyOrGone = async (): Promise<boolean> =>
        (await isAccessible(join(folder, 'ready'))) || !(await shell.isAlive());
      await pollUntil(isReadyOrGone, { intervalMs: 2, timeoutMs: Infinity });
      await uplink.set({ entries: ['public'], own: [], bus: [], limits: DEFAULT_NETWORK_LIMITS });
      return undefined;
    } finally {
      await shell.kill();
      await uplink.close();
      await DetachedProcess.killAll(mark, uplinkMarkOf(folder));
    }
  } catch (error) {
    // Keeps only the reason from "The VM's network could not be set up: REASON."
    return messageOf(error).replace(/^.*?: |\.$/g, '');
  } finally {
    await rm(folder, { recursive: true, force: true }).catch(() => undefined);
  }
}

async function missingProgram(programs: string[]): Promise<string | undefined> {
  for (const program of programs)
    if ((await findProgram(program)) === undefined)
      return `${program} is not installed (run "torpor doctor --fix")`;
  return undefined;
}
