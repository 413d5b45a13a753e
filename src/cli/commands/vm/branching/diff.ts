import { Command } from 'commander';
import type { Change } from '../../../../client/index.js';
import { type BusFlags, collect, withBusFlags } from '../../../arguments.js';
import { interruption } from '../../../interrupt.js';
import { print, printable, printJson, printTable, writeText } from '../../../output.js';
import { withRequest } from '../../../session.js';

export interface FolderFlags extends BusFlags {
  exclude?: string[];
}

export function withFolderFlags(command: Command): Command {
  return withBusFlags(command)
    .argument('<fork>')
    .argument('<folder>')
    .option(
      '-x, --exclude <pattern>',
      'leave out such files and folders, as .git always is; repeatable',
      collect,
    );
}

export function printChanges(changes: Change[]): void {
  printTable(
    undefined,
    changes.map(({ change, path, type }) => [change, type === 'dir' ? `${path}/` : path]),
  );
}

export const diff = withFolderFlags(new Command('diff'))
  .description('print what a fork has changed in a folder since it was forked')
  .option('--names', 'only list the changes')
  .action(async (name: string, folder: string, flags: FolderFlags & { names?: boolean }) => {
    const changes = await withRequest(flags, `Comparing ${folder}`, (client) =>
      client.vm(name).diff(folder, { exclude: flags.exclude, signal: interruption() }),
    );
    if (flags.json) printJson(changes);
    else if (flags.names) printChanges(changes);
    else {
      for (const { path, change, type, mode, patch } of changes) {
        if (patch === undefined || mode !== undefined)
          print(
            `# ${change} ${type} ${printable(path)}${mode === undefined ? '' : `, now with mode ${mode.toString(8)}`}`,
          );
        writeText(process.stdout, patch ?? '');
      }
    }
  });
