import { z } from 'zod';
import { Process, Signal } from '../../guest/processes.js';
import { Duration } from '../../values/duration.js';
import { Name } from '../../values/names.js';
import { declareCommand, WAKE_EVENTS } from '../declaration.js';
import { ProcessAction } from '../fields.js';
import { ExecResult } from '../results.js';

export const DEFAULT_STOP_GRACE = '10s';

export const OnProcess = z
  .strictObject({
    vm: Name,
    action: ProcessAction,
    process: Name.optional().describe('Its id. Every action but "list" needs it.'),
    from: z
      .int()
      .min(0)
      .optional()
      .describe('For "attach": the offset in its output. The default is the oldest that is kept.'),
    signal: Signal.optional().describe('For "signal".'),
    grace: Duration.optional().describe(
      `For "stop": from SIGTERM until the kill. The default is "${DEFAULT_STOP_GRACE}".`,
    ),
  })
  .refine(({ action, process }) => (action === 'list') === (process === undefined), {
    path: ['process'],
    error: 'give it with every action but "list"',
  })
  .refine(({ action, signal }) => (action === 'signal') === (signal !== undefined), {
    path: ['signal'],
    error: 'give it with the action "signal", and no other',
  });
export type OnProcess = z.infer<typeof OnProcess>;

export const vmProcess = declareCommand({
  subject: 'vm.process',
  summary: "List a VM's background processes, or attach to, signal or stop one.",
  body: OnProcess,
  result: ExecResult.extend({
    processes: z.array(Process).default([]).describe('All the processes, or the one that was named.'),
  }),
  events: ['exec.started', 'exec.finished', ...WAKE_EVENTS],
  lane: 'control',
  waitsForReplay: true,
  resources: ({ vm }) => [{ kind: 'vmContents', vm }],
});
