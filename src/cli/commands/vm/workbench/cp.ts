import { Command } from 'commander';
import { TorporError } from '../../../../../schemas/errors.js';
import { MIB } from '../../../../../schemas/limits.js';
import type { CopyOptions } from '../../../../client/index.js';
import { type BusFlags, withBusFlags } from '../../../arguments.js';
import { interruption } from '../../../interrupt.js';
import { note, printJson } from '../../../output.js';
import { Progress } from '../../../progress.js';
import { withClient } from '../../../session.js';

const IN_VM = /^([A-Za-z0-9][\w-]*):(.*)$/s;
const mib = (bytes: number): string => (bytes / MIB).toFixed(1);

export const cp = withBusFlags(new Command('cp'))
  .description('copy a file or a folder into or out of a VM')
  .argument('<from>', 'a path here, or VM:PATH')
  .argument('<to>', 'the other')
  .option('-u, --user <user>', 'who reads or owns the files in the VM (default: root)')
  .addHelpText(
    'after',
    '\nA target that is a folder gets the source inside it. "src/." is only the contents of src.\n\nExample:\n  torpor vm cp ./app alice:/srv',
  )
  .action(async (from: string, to: string, flags: BusFlags & { user?: string }) => {
    const [source, target] = [inVm(from, to), inVm(to, from)];
    const [, vm, inside] = source ?? target ?? [];
    if (vm === undefined || (source && target))
      throw new TorporError(
        'invalid_request',
        'Write exactly one of the two as VM:PATH. Put "./" before a local name that has a colon.',
      );
    const progress = new Progress();
    const options: CopyOptions = {
      user: flags.user,
      signal: interruption(),
      onProgress: ({ bytes, totalBytes }) =>
        progress.update(`Copying: ${mib(bytes)} of ${mib(totalBytes)} MiB`),
    };
    const copied = await withClient(flags, (client) => {
      const { files } = client.vm(vm);
      return progress.during(
        'Copying',
        source ? files.download(inside || '.', to, options) : files.upload(from, inside || '.', options),
      );
    });
    if (flags.json) printJson(copied);
    else
      note(
        `Copied ${copied.files} ${copied.files === 1 ? 'file' : 'files'}, ${mib(copied.bytes)} MiB, to ${copied.path}`,
      );
  });

/** On Windows, `C:\x` is on a drive. So is `C:/x`, if the other argument is plainly in a VM. */
function inVm(path: string, other: string): RegExpExecArray | null {
  const isDrive = /^[a-z]:\\/i.test(path) || (/^[a-z]:/i.test(path) && /^[a-z0-9][\w-]+:/i.test(other));
  return process.platform === 'win32' && isDrive ? null : IN_VM.exec(path);
}
