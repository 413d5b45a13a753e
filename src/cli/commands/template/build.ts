import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { interruption } from '../../interrupt.js';
import { print, printJson, writeText } from '../../output.js';
import { Progress } from '../../progress.js';
import { withClient } from '../../session.js';

export const build = withBusFlags(new Command('build'))
  .description('have a host build the next version of a template; a failure leaves the last one in place')
  .argument('[file]', "the template's file, or the folder with its torpor.yaml", '.')
  .action(async (file: string, flags: BusFlags) => {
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
    if (flags.json) printJson(template);
    else print(`${template.name}@${template.version} is built`);
  });
