import { Command } from 'commander';
import { torporHome } from '../../bus/address.js';
import { note, print, printJson, printTable } from '../output.js';

export const doctor = new Command('doctor')
  .description('check what this machine needs to run VMs, and say how to get what is missing')
  .option('--fix', 'install the missing packages with apt, through sudo if need be')
  .option('--data-dir <folder>', 'the data folder whose file system is checked (default: TORPOR_HOME)')
  .option('--json', 'print JSON')
  .action(
    async ({ fix, json, dataDir = torporHome() }: { fix?: boolean; json?: boolean; dataDir?: string }) => {
      const { examineAll, installPackages } = await import('../../../hosts/local/requirements.js');
      let findings = await examineAll(dataDir);
      const needed = (): string[] => findings.flatMap((finding) => finding.packages ?? []);
      if (fix && needed().length > 0) {
        await installPackages(needed(), note);
        findings = await examineAll(dataDir);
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
    },
  );
