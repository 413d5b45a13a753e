// `torpor doctor`: checks that this machine can run VMs, and with --fix installs what is missing.
import { createInterface } from 'node:readline';
import { Command } from '@commander-js/extra-typings';
import { torporHome } from '../../../bus/connection/address.js';
import { note, print, printJson, printTable } from '../../output/print.js';

const CONFIRM_TIMEOUT_MS = 120_000;

export const doctor = new Command('doctor')
  .description('check what this machine needs to run VMs, and say how to get what is missing')
  .option('--fix', 'install the missing packages with apt, through sudo if need be')
  .option(
    '--allow-user-namespaces',
    'with --fix, add an AppArmor profile for you without asking, where one is needed (or TORPOR_ALLOW_USER_NAMESPACES=1)',
  )
  .option('--data-dir <folder>', 'the data folder whose file system is checked (default: TORPOR_HOME)')
  .option('--json', 'print JSON')
  .action(async ({ fix, allowUserNamespaces, json, dataDir = torporHome() }) => {
    const { checkMachine, installPackages } = await import('../../../../hosts/tools/local/requirements.js');
    let findings = await checkMachine(dataDir);
    const missingPackages = (): string[] => findings.flatMap((finding) => finding.packages ?? []);
    if (fix && missingPackages().length > 0) {
      await installPackages(missingPackages(), note);
      findings = await checkMachine(dataDir);
    }
    if (fix && (await offerAppArmorProfile(allowUserNamespaces))) findings = await checkMachine(dataDir);
    const ok = findings.every(({ status }) => status !== 'missing');
    process.exitCode = ok ? 0 : 1;
    if (json) return printJson({ ok, findings });
    const rows = findings.map(({ status, name, detail }) => [status, name, detail]);
    printTable(undefined, rows, true);
    const missing = missingPackages().join(' ');
    if (missing)
      print(`\nRun "torpor doctor --fix", or: sudo apt-get install --no-install-recommends ${missing}`);
    else print(ok ? '\nThis machine is ready.' : '\nThis machine is not ready.');
  });

/** If AppArmor blocks user namespaces, offers to add a profile to /etc/apparmor.d, as root. Returns whether it did. */
async function offerAppArmorProfile(
  isAllowed = process.env.TORPOR_ALLOW_USER_NAMESPACES === '1',
): Promise<boolean> {
  if (process.platform !== 'linux') return false;
  const { allowUserNamespaces } = await import('../../../../hosts/tools/local/apparmor.js');
  return allowUserNamespaces(note, async () => {
    if (isAllowed || (await confirm('Run these commands?'))) return true;
    note(
      'AppArmor was left as it is. To agree without being asked, set TORPOR_ALLOW_USER_NAMESPACES=1 and run this again.',
    );
    return false;
  });
}

/** Asks on the terminal. With no terminal, or no answer in two minutes, the answer is no. */
function confirm(question: string): Promise<boolean> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) return Promise.resolve(false);
  // The terminal keeps its own line editing, and so Ctrl-C stays a signal.
  const lines = createInterface({
    input: process.stdin,
    terminal: false,
    signal: AbortSignal.timeout(CONFIRM_TIMEOUT_MS),
  });
  process.stderr.write(`${question} [y/N] `);
  return new Promise((resolve) => {
    lines.once('close', () => resolve(false));
    lines.once('line', (answer) => {
      resolve(/^y(es)?$/i.test(answer.trim()));
      lines.close();
    });
  });
}
