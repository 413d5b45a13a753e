// Ubuntu's AppArmor allows user namespaces only to programs whose profile says so. A profile for /usr/bin/unshare or
// for Node would open them to every account, as the sysctl does. Torpor's is for a copy that only one user can run.
import { execa } from 'execa';
import { TorporError } from '../../../schemas/errors.js';
import { findProgram } from '../../programs/search.js';
import { allowedUnshareOf, userNamespaceRefusal } from '../../programs/user-namespace.js';

/** AppArmor loads this folder at each boot. */
const PROFILE_FILE = '/etc/apparmor.d/torpor';
/** The programs that the copy of unshare starts inherit this profile. */
const PROFILE = `# Lets the users for whom "torpor doctor --fix" made a copy of unshare create user namespaces with it.
abi <abi/4.0>,

profile torpor ${allowedUnshareOf('*')} flags=(unconfined) {
  userns,
}
`;

/** If AppArmor blocks user namespaces, shows the fix, and runs it with sudo if `confirm` agrees. True if it ran. */
export async function allowUserNamespaces(
  say: (text: string) => void,
  confirm: () => Promise<boolean>,
): Promise<boolean> {
  const unshare = await findProgram('unshare');
  if (unshare === undefined || !(await userNamespaceRefusal())?.isByAppArmor) return false;
  const uid = String(process.getuid?.());
  const copy = allowedUnshareOf(uid);
  const commands = [
    ['tee', PROFILE_FILE],
    ['apparmor_parser', '--replace', PROFILE_FILE],
    ['install', '-D', `--owner=${uid}`, '--mode=500', unshare, copy],
  ];
  say(`AppArmor denies user namespaces here. Without them, VMs have no network, and Firecracker and OCI images do not work.
Torpor can allow them for your account alone, also after a reboot. That exposes more of the kernel to any program that you run.
It would run:
${commands.map((command) => `  sudo ${command.join(' ')}`).join('\n')}
The first command writes this profile:
${PROFILE.trimEnd().replace(/^(?=.)/gm, '  ')}
To undo it: sudo apparmor_parser --remove ${PROFILE_FILE}; sudo rm ${PROFILE_FILE} ${copy}`);
  if (!(await confirm())) return false;

  for (const command of commands) {
    // sudo asks for a password on the terminal, not on its input.
    const input = command[0] === 'tee' ? PROFILE : '';
    const { failed, stderr, shortMessage } = await execa('sudo', command, { input, reject: false });
    if (failed)
      throw new TorporError('not_installed', `"sudo ${command.join(' ')}" failed: ${stderr || shortMessage}`);
  }
  return true;
}
