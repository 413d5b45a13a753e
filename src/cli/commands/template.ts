// `torpor template`: the templates that VMs start from.
import { busCommand, requestCommand } from '../command.js';
import { interruption } from '../interrupt.js';
import { formatTemplate, printList, printResult, writeText } from '../output/print.js';
import { Progress } from '../output/progress.js';
import { withClient, withRequest } from '../with-client.js';

const build = busCommand('build')
  .description('have a host build the next version of a template; a failure leaves the last one in place')
  .argument('[file]', "the template's file, or the folder with its torpor.yaml", '.')
  .action(async (file, flags) => {
    const progress = new Progress();
    let isMidLine = false;
    const endLine = (): void => {
      if (isMidLine) process.stderr.write('\n');
      isMidLine = false;
    };
    const template = await withClient(flags, (client) =>
      client.buildTemplate(file, {
        signal: interruption(),
        onProgress({ kind, text }) {
          if (kind === 'step') {
            endLine();
            progress.step(text);
          } else {
            progress.done();
            writeText(process.stderr, text);
            isMidLine = !text.endsWith('\n');
          }
        },
      }),
    ).finally(() => {
      endLine();
      progress.done();
    });
    printResult(flags, template, `${formatTemplate(template)} is built`);
  });

const ls = busCommand('ls')
  .alias('list')
  .description('list every version of every template')
  .action(async (flags) => {
    const templates = await withClient(flags, (client) => client.listTemplates());
    printList(flags, templates, {
      TEMPLATE: formatTemplate,
      BUILT: (template) => template.createdAt ?? '-',
      DIGEST: (template) => template.digest.slice(0, 12),
    });
  });

const rm = requestCommand('rm <template>')
  .alias('delete')
  .description('delete one version, such as bot@8, or all; VMs that stand on them go on')
  .action(async (template, flags) => {
    const versions = await withRequest(flags, `Deleting ${template}`, (client, options) =>
      client.deleteTemplate(template, options),
    );
    printResult(flags, { versions }, `${template} is deleted`);
  });

export const templateCommands = [build, ls, rm];
