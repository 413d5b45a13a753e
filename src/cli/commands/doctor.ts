import { Command } from 'commander';
import { torporHome } from '../../bus/connection/address.js';
import { confirm } from '../confirm.js';
import { note, print, printJson, printTable } from '../output.js';

interface Flags {
  fix?: boolean;
  allowUserNamespaces?: boolean;
  json?: boolean;
  dataDir?: string;
}

export const doctor = new Command('doctor')
  .description('check what this machine needs to run VMs, and say how to get what is missing')
  .option('--fix', 'install the missing packages with apt, through sudo if need be')
  .option(
    '--allow-user-namespaces',
    'with --fix, add an AppArmor profile for you without asking, where one is needed (or TORPOR_ALLOW_USER_NAMESPACES=1)',
  )
  .option('--data-dir <folder>', 'the data folder whose file system is checked (default: TORPOR_HOME)')
  .option('--json', 'print JSON')
  .action(async ({ fix, allowUserNamespaces, json, dataDir = torporHome() }: Flags) => {
    const { examineAll, installPackages } = await import('../../../hosts/tools/local/requirements.js');
    let findings = await examineAll(dataDir);
    const needed = (): string[] => findings.flatMap((finding) => finding.packages ?? []);
    if (fix && needed().length > 0) {
      await installPackages(needed(), note);
      findings = await examineAll(dataDir);
    }
    if (fix && (await offerProfile(allowUserNamespaces))) findings = await examineAll(dataDir);
    const ok = findings.every(({ status }) => status !== 'missing');
    process.exitCode = ok ? 0 : 1;
    if (json) {
      printJson({ ok, findings });
      return;
    }
    printTable(
      undefined,
      findings.map(({ status, name, detail }) => [status, name, detail]),
      true,
    );
    if (needed().length > 0)
      print(
        `\nRun "torpor doctor --fix", or: sudo apt-get install --no-install-recommends ${needed().join(' ')}`,
      );
    else print(ok ? '\nThis machine is ready.' : '\nThis machine is not ready.');
  });

/** Returns whether the machine was changed. */
async function offerProfile(isAllowed = process.env.TORPOR_ALLOW_USER_NAMESPACES === '1'): Promise<boolean> {
  if (process.platform !== 'linux') return false;
  const { allowUserNamespaces } = await import('../../../hosts/tools/local/apparmor.js');
  return allowUserNamespaces(note, async () => {
    if (isAllowed || (await confirm('Run these commands?'))) return true;
    note(
      'AppArmor was left as it is. To agree without being asked, set TORPOR_ALLOW_USER_NAMESPACES=1 and run this again.',
    );
    return false;
  });
}
