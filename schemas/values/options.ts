// A VM's options: as they are stored (`Options`), and as a request or a template's file may write them (`OptionsInput`).
import { z } from 'zod';
import { asNumber, asText } from '../config/as-written.js';
import { AgentPolicy, AgentPolicyInput } from './agent-policy.js';
import { aboveZero, durationOr, PositiveDuration } from './duration.js';
import { Http, HttpInput } from './http-app.js';
import { LIMITS } from '../limits.js';
import { Name } from './names.js';
import { Network } from './network.js';
import { SHELL } from '../guest/tools.js';

/** A string that the kernel accepts as one argument or environment variable. */
export const Argument = z.string().regex(/^[^\0]*$/, 'must not hold a NUL character');

const argvOf = <T extends z.ZodType>(argument: T): z.ZodArray<T> =>
  z
    .array(argument)
    .min(1, 'must name a program')
    .refine(([program]) => program !== '', 'must name a program');

export const Argv = argvOf(Argument);

export const CommandLine = z
  .union(
    [Argument.regex(/\S/, 'must name a program'), argvOf(asText(Argument))],
    'give a command for the shell, or an array of arguments. In YAML, quote a command that holds ": "',
  )
  .describe('A string is run by the shell, and an array as it is.');

export function toArgv(command: string | string[], shell = SHELL): string[] {
  return typeof command === 'string' ? [shell, '-c', command] : command;
}

export const GuestCommand = CommandLine.transform((command) => toArgv(command));

export const Env = z.record(z.string().regex(/^[^=\s\0]+$/, 'use a name with no "=" and no space'), Argument);
export const EnvInput = z
  .record(Env.keyType, asText(Argument), {
    error: ({ code }) => (code === 'invalid_type' ? 'give each variable as NAME: value' : undefined),
  })
  .nullable()
  .transform((env) => env ?? {});

export const Labels = z.record(z.string().min(1).max(128), z.string().max(1024));
const LabelsInput = z.record(Labels.keyType, asText(Labels.valueType));

export const Options = z.object({
  command: Argv.optional().describe(
    "The command that starts the agent. By default the template's or snapshot's agent keeps running.",
  ),
  http: Http.optional().describe(
    'Says that the command starts an HTTP server on this port, and to which path messages are posted. The default is "none".',
  ),
  cwd: Argument.regex(/^\//, 'must start with "/"')
    .optional()
    .describe('The working folder of the agent and of execs. The default is /root.'),
  env: Env.describe('Environment variables for the agent and for each exec.'),
  labels: Labels.describe('Your own notes on the VM.'),
  keepalive: durationOr('auto').describe(
    'How long the VM stays awake once its agent has no work, or "auto".',
  ),
  checkpoint: aboveZero(durationOr('reply')).describe(
    'How often a VM that keeps working is snapshotted, or "reply" for before each answer. Unless it is "never", a VM that goes quiet is snapshotted too.',
  ),
  timeout: PositiveDuration.describe(
    'How long one attempt at a message may take, not counting sleep or waits.',
  ),
  maxAttempts: z.int().min(1).max(100).describe('How often a message is tried before it is dead-lettered.'),
  memoryMib: z.int().min(32).describe("Memory for the agent and execs, up to the template's maximum."),
  network: Network.describe(
    'What the guest can reach: "public", "none", or a list of "public", "dns", IPv4 ranges, and names such as "api.example.com" and "*.example.com:8443".',
  ),
  secrets: z
    .array(Name)
    .max(LIMITS.secrets)
    .optional()
    .describe('The names of the secrets that the host gives the guest.'),
  hostLabels: Labels.optional().describe('The VM runs only on a host that has all of these labels.'),
  ttl: PositiveDuration.optional().describe(
    'How long the VM may be idle before it is deleted. The default is "never".',
  ),
  keepSnapshots: z
    .int()
    .min(1)
    .max(LIMITS.keptSnapshots)
    .optional()
    .describe('How many automatic snapshots are kept, counting the latest. The default is 3.'),
  agents: AgentPolicy.optional().describe(
    'Which other VMs the agent may reach and start, and how many. Only the operator can set it.',
  ),
});
export type Options = z.infer<typeof Options>;

const { shape } = Options;
const describedAs = <T extends z.ZodType>(stored: z.ZodType, input: T): T =>
  input.describe(stored.description ?? '');

export const OptionsInput = Options.extend({
  command: GuestCommand.describe(`${shape.command.description ?? ''} ${CommandLine.description ?? ''}`),
  http: describedAs(shape.http, HttpInput),
  env: describedAs(shape.env, EnvInput),
  labels: describedAs(shape.labels, LabelsInput),
  maxAttempts: describedAs(shape.maxAttempts, asNumber(shape.maxAttempts)),
  memoryMib: describedAs(shape.memoryMib, asNumber(shape.memoryMib)),
  hostLabels: describedAs(shape.hostLabels, LabelsInput),
  keepSnapshots: describedAs(shape.keepSnapshots, asNumber(shape.keepSnapshots.unwrap())),
  agents: describedAs(shape.agents, AgentPolicyInput),
}).partial();

export const DEFAULT_OPTIONS: Options = {
  env: {},
  labels: {},
  keepalive: '5m',
  checkpoint: '5m',
  timeout: '1h',
  maxAttempts: 3,
  memoryMib: 256,
  network: 'public',
};
