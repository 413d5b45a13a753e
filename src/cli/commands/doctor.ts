import { Command } from 'commander';
import { note, print, printJson, printTable } from '../output.js';

export const doctor = new Command('doctor')
  .description('check what this machine needs to run VMs, and say how to get what is missing')
  .option('--fix', 'install the missing packages with apt, through sudo if need be')
  .option('--json', 'print JSON')
  .action(async ({ fix, json }: { fix?: boolean; json?: boolean }) => {
    const { examine, installPackages } = await import('../../../hosts/local/requirements.js');
    let findings = await examine();
    const needed = (): string[] => findings.flatMap((finding) => finding.packages ?? []);
    if (fix && needed().length > 0) {
      await installPackages(needed(), note);
      findings = await examine();
    }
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
