import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
import { withRequest } from '../../session.js';

export const rm = withRequestFlags(new Command('rm'))
  .alias('delete')
  .description('delete one version, such as bot@8, or all; VMs that stand on them go on')
  .argument('<template>')
  .action(async (template: string, flags: RequestFlags) => {
    const versions = await withRequest(flags, `Deleting ${template}`, (client, options) =>
      client.deleteTemplate(template, options),
    );
    if (flags.json) printJson({ versions });
    else print(`${template} is deleted`);
  });
