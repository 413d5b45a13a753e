// Whether this host can give a VM a network. It is tried, with a waiting shell in place of a VMM.
import { randomBytes } from 'node:crypto';
import { constants } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { execa } from 'execa';
import { messageOf } from '../../schemas/errors.js';
import { findProgram, isAccessible, SEARCH_PATH } from '../programs/search.js';
import { isRoot, userNamespaceRefusal } from '../programs/user-namespace.js';
import { discardMachine, inNewFolder } from '../drivers/machine-folder.js';
import { markOf, VmmProcess } from '../drivers/vmm-process.js';
import { inNamespace } from './namespace.js';
import { Uplink } from './uplink.js';

const TRIAL_SECONDS = 60;

/** Why a VMM cannot have a namespace with a tap, if it cannot. */
export async function namespaceObstacle(): Promise<string | undefined> {
  const missing = await missingOf(['ip', 'unshare']);
  if (missing !== undefined) return missing;
  if (!(await isAccessible('/dev/net/tun', constants.R_OK | constants.W_OK)))
    return '/dev/net/tun is missing or not open to this user (sudo chmod 666 /dev/net/tun)';
  const [program = '', ...args] = inNamespace(['true']);
  const { failed, stderr } = await execa(program, args, { env: { PATH: SEARCH_PATH }, reject: false });
  if (!failed) return undefined;
  const remedy = isRoot() ? '; a container must be privileged' : '';
  return (
    (await userNamespaceRefusal())?.reason ??
    `a network namespace cannot be made (${stderr.split('\n')[0] ?? ''}${remedy})`
  );
}

/** Why no policy but `none` can be enforced, if that is so. The trial sends no packet. */
export async function networkObstacle(): Promise<string | undefined> {
  const obstacle = (await missingOf(['nft', 'slirp4netns'])) ?? (await namespaceObstacle());
  if (obstacle !== undefined) return obstacle;
  const folder = join(tmpdir(), `trial-${randomBytes(16).toString('hex')}`);
  try {
    await inNewFolder(folder, async () => {
      const script = `: > ready; exec sleep ${TRIAL_SECONDS}`;
      const vmm = await VmmProcess.start(inNamespace(['sh', '-c', script, markOf(folder)]), folder);
      const uplink = new Uplink(vmm);
      try {
        while (!(await isAccessible(join(folder, 'ready'))) && (await vmm.process.isAlive()))
          await setTimeout(2);
        await uplink.set({ entries: ['public'], own: [], bus: [] });
      } finally {
        await vmm.process.kill();
        await uplink.close();
      }
    });
    await discardMachine(folder);
    return undefined;
  } catch (error) {
    return messageOf(error).replace(/^.*?: |\.$/g, '');
  }
}

async function missingOf(programs: string[]): Promise<string | undefined> {
  for (const program of programs)
    if ((await findProgram(program)) === undefined)
      return `${program} is not installed (run "torpor doctor --fix")`;
  return undefined;
}
