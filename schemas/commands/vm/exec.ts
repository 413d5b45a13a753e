import { z } from 'zod';
import { Process, TerminalSize, User } from '../../guest/processes.js';
import { PositiveDuration } from '../../values/duration.js';
import { Name } from '../../values/names.js';
import { Argument, EnvInput, GuestCommand } from '../../values/options.js';
import { declareCommand, WAKE_EVENTS } from '../declaration.js';
import { Encoding } from '../fields.js';
import { ExecResult } from '../results.js';

export const DEFAULT_EXEC_TIMEOUT = '10m';

export const ExecVm = z
  .strictObject({
    vm: Name,
    command: GuestCommand,
    cwd: Argument.min(1).optional(),
    env: EnvInput.optional(),
    timeout: PositiveDuration.optional().describe(`The default is "${DEFAULT_EXEC_TIMEOUT}".`),
    stdin: z.string().optional(),
    encoding: Encoding.optional().describe('Of stdin, stdout and stderr. The default is "utf8".'),
    live: z.boolean().optional().describe('Pass input and output of any size over live.exec.<vm>.<id>.'),
    user: User.optional().describe('The default is root.'),
    terminal: TerminalSize.optional().describe(
      'Run it on a terminal of this size. All its output is then stdout.',
    ),
    background: Name.optional().describe(
      'Leave it running under this id, and answer at once. Its timeout is then "never" by default.',
    ),
  })
  .refine((body) => body.live !== true || body.background === undefined, {
    path: ['background'],
    error: 'cannot be live: start it, and then attach with "vm.process"',
  })
  .refine((body) => body.encoding !== 'base64' || z.base64().safeParse(body.stdin ?? '').success, {
    path: ['stdin'],
    error: 'is not base64',
  })
  .refine((body) => body.live !== true || body.stdin === undefined, {
    path: ['stdin'],
    error: 'a live exec takes its input on its own subject',
  });
export type ExecVm = z.infer<typeof ExecVm>;
export type GivenExec = z.input<typeof ExecVm>;

export const vmExec = declareCommand({
  subject: 'vm.exec',
  summary: 'Run a command in a VM, at most once. Any exit code is a success.',
  body: ExecVm,
  result: ExecResult.extend({
    processes: z.array(Process).optional().describe('With "background": the process that was started.'),
  }),
  events: ['exec.started', 'exec.finished', ...WAKE_EVENTS],
  lane: 'control',
  waitsForReplay: true,
  resources: ({ vm }) => [{ kind: 'vmContents', vm }],
});
