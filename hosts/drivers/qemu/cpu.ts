// Asks the installed QEMU for its version, and for the CPU model and features that it can give a guest.
import { execa } from 'execa';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { quote } from '../../../schemas/parsing/parse.js';
import { SEARCH_PATH } from '../../programs/search.js';
import { NESTING } from '../compatibility.js';

export const QEMU = 'qemu-system-x86_64';
/** The options that start QEMU paused, with no default devices, settings or display. */
export const BARE_MACHINE = ['-S', '-nodefaults', '-no-user-config', '-display', 'none'];

/** x86-64-v2 with AES, which servers have had since 2011. */
const DEFAULT = { name: 'qemu64', adds: ['ssse3', 'sse4.1', 'sse4.2', 'popcnt', 'cx16', 'aes', 'pclmulqdq'] };

/**
 * Up to QEMU 11.0 each virtio queue of `microvm` has 1,024 entries. 11.1 makes them shorter and refuses a snapshot with
 * longer ones, unless this property sets the length. The version does not say whether QEMU has the property, as a
 * stable release may gain it, so `describeQemu` asks.
 */
export const QUEUE_OVERRIDE = 'x-override-queue-size';

const Version = z.object({ major: z.int(), minor: z.int(), micro: z.int() });
const Greeting = z.object({ QMP: z.object({ version: z.object({ qemu: Version }) }) });
const QmpError = z.object({ error: z.object({ desc: z.string() }) });
const Model = z.object({
  name: z.string(),
  'alias-of': z.string().optional(),
  'migration-safe': z.boolean(),
});
const Models = z.object({ return: z.array(Model) });
const Properties = z.object({ return: z.array(z.object({ name: z.string() })) });
const Expansion = z.object({
  return: z.object({ model: z.object({ props: z.record(z.string(), z.unknown()) }) }),
});

interface QemuDescription {
  version: string;
  /** The value for `-cpu`. It gives the same CPU on every host that has `cpuFeatures`. */
  cpu: string;
  cpuFeatures: string[];
  /** All the CPU features that this host can give a guest. */
  available: string[];
  hasQueueOverride: boolean;
}

/** `baseline` names one of QEMU's CPU models. The features that this host cannot give are turned off. */
export async function describeQemu(accelerator: string, baseline?: string): Promise<QemuDescription> {
  const { name, adds } = baseline === undefined ? DEFAULT : { name: baseline, adds: [] };
  const props = Object.fromEntries([
    ...adds.map((add) => [add, true] as const),
    ...NESTING.map((off) => [off, false] as const),
  ]);
  const expand = (model: object): object => ({
    execute: 'query-cpu-model-expansion',
    arguments: { type: 'static', model },
  });
  const [greeting, , definitions, maximal, wanted, transport] = await runQmpSession(accelerator, [
    { execute: 'qmp_capabilities' },
    { execute: 'query-cpu-definitions' },
    expand({ name: 'max' }),
    expand({ name, props }),
    { execute: 'device-list-properties', arguments: { typename: 'virtio-mmio' } },
  ]);

  const models = parseAnswer(Models, definitions).return;
  const model = models.find((each) => each.name === name && each['migration-safe']);
  if (!model) {
    const message = `${quote(name)} is no CPU baseline of QEMU. Give --cpu a fixed model such as Haswell-noTSX or EPYC; "${QEMU} -cpu help" lists them.`;
    throw new TorporError('invalid_request', message);
  }
  const available = featuresOf(maximal);
  const all = featuresOf(wanted);
  const lacking = all.filter((feature) => !available.includes(feature));
  const cpu = [
    model['alias-of'] ?? name,
    ...adds.map((add) => `${add}=on`),
    ...[...NESTING, ...lacking].map((off) => `${off}=off`),
  ];
  const { major, minor, micro } = Greeting.parse(greeting).QMP.version.qemu;
  return {
    version: `${major}.${minor}.${micro}`,
    cpu: cpu.join(','),
    cpuFeatures: all.filter((feature) => available.includes(feature)),
    available,
    hasQueueOverride: parseAnswer(Properties, transport).return.some((each) => each.name === QUEUE_OVERRIDE),
  };
}

function featuresOf(answer: unknown): string[] {
  const { props } = parseAnswer(Expansion, answer).return.model;
  return Object.keys(props)
    .filter((name) => props[name] === true && !name.startsWith('vmx-'))
    .sort();
}

function parseAnswer<T>(schema: z.ZodType<T>, answer: unknown): T {
  const refusal = QmpError.safeParse(answer).data?.error.desc;
  if (refusal === undefined) return schema.parse(answer);
  throw new TorporError('machine_failed', `QEMU refused to describe itself: ${refusal}.`);
}

/** Runs the commands in a short-lived QEMU. Returns its greeting, followed by the answer to each command. */
async function runQmpSession(accelerator: string, commands: object[]): Promise<unknown[]> {
  const input = [...commands, { execute: 'quit' }].map((command) => `${JSON.stringify(command)}\n`).join('');
  const { stdout, stderr, failed } = await execa(
    QEMU,
    ['-M', 'microvm', '-accel', accelerator, ...BARE_MACHINE, '-qmp', 'stdio'],
    { input, env: { PATH: SEARCH_PATH }, lines: true, timeout: 60_000, reject: false },
  );
  if (!failed) return stdout.map((line): unknown => JSON.parse(line));
  const details = stderr.length > 0 ? ` (${stderr.join(' ')})` : '';
  throw new TorporError('not_installed', `${QEMU} does not run${details}. Run "torpor doctor --fix".`);
}
