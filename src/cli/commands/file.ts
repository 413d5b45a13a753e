import { pipeline } from 'node:stream/promises';
import { Command } from 'commander';
import type { VmHandle } from '../../client/index.js';
import { type BusFlags, integer, withUrl } from '../arguments.js';
import { interruption } from '../interrupt.js';
import { printJson, printTable } from '../output.js';
import { withClient } from '../session.js';

interface Flags extends BusFlags {
  user?: string;
  depth?: number;
}

type Action = (
  files: VmHandle['files'],
  path: string,
  options: { user: string | undefined; signal: AbortSignal },
  flags: Flags,
) => Promise<void>;

function onFile(name: string, description: string, act: Action): Command {
  return withUrl(new Command(name))
    .description(description)
    .argument('<vm>')
    .argument('<path>')
    .option('-u, --user <user>', 'act as this user (default: root)')
    .action((vm: string, path: string, flags: Flags) =>
      withClient(flags, (client) =>
        act(client.vm(vm).files, path, { user: flags.user, signal: interruption() }, flags),
      ),
    );
}

export const fileCommands = [
  onFile('ls', 'list a folder', async (files, path, options, { depth, json }) => {
    const found = await files.list(path, { ...options, depth });
    const rows = found.map((each) => [
      each.type,
      each.mode.toString(8),
      String(each.size),
      each.modifiedTime.toJSON(),
      each.path,
    ]);
    if (json) printJson(found);
    else printTable(['TYPE', 'MODE', 'BYTES', 'MODIFIED', 'PATH'], rows);
  })
    .option('--depth <n>', 'how many levels (default: 1)', integer(1, 1000))
    .option('--json', 'print JSON'),
  onFile('read', 'print a file', async (files, path, options) =>
    pipeline(await files.read(path, { ...options, format: 'stream' }), process.stdout, { end: false }),
  ),
  onFile('write', 'replace a file with stdin', (files, path, options) =>
    files.write(path, process.stdin, options).finally(() => process.stdin.destroy()),
  ),
  onFile('rm', 'remove a file, or a folder with all in it', (files, path, options) =>
    files.remove(path, options),
  ),
];
