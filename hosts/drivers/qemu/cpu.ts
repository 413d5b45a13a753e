import { execa } from 'execa';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { quote } from '../../../schemas/parsing/parse.js';
import { SEARCH_PATH } from '../../programs/search.js';
import { NESTING } from '../compatibility.js';

export const QEMU = 'qemu-system-x86_64';

/** x86-64-v2 with AES, which servers have had since 2011. */
const DEFAULT = { name: 'qemu64', adds: ['ssse3', 'sse4.1', 'sse4.2', 'popcnt', 'cx16', 'aes', 'pclmulqdq'] };

/**
 * Up to QEMU 11.0 each virtio queue of `microvm` has 1,024 entries. 11.1 makes them shorter and refuses a snapshot
 * with longer ones, unless this property sets the length. It is asked for, as a stable release may gain it too.
 */
export const QUEUE_OVERRIDE = 'x-override-queue-size';

const Greeting = z.object({
  QMP: z.object({
    version: z.object({ qemu: z.object({ major: z.int(), minor: z.int(), micro: z.int() }) }),
  }),
});
const Refusal = z.object({ error: z.object({ desc: z.string() }) });
const Models = z.object({
  return: z.array(
    z.object({ name: z.string(), 'alias-of': z.string().optional(), 'migration-safe': z.boolean() }),
  ),
});
const Properties = z.object({ return: z.array(z.object({ name: z.string() })) });
const Expansion = z.object({
  return: z.object({ model: z.object({ props: z.record(z.string(), z.unknown()) }) }),
});

interface QemuFacts {
  version: string;
  /** For `-cpu`. It gives the same CPU on every host that has `features`. */
  cpu: string;
  features: string[];
  /** All that this host can give a guest. */
  available: string[];
  hasQueueOverride: boolean;
}

/** A baseline is a named model, less what this host cannot give. */
export async function askQemu(accelerator: string, baseline: string | undefined): Promise<QemuFacts> {
  const { name, adds } = baseline === undefined ? DEFAULT : { name: baseline, adds: [] };
  const props = Object.fromEntries([
    ...adds.map((add) => [add, true] as const),
    ...NESTING.map((off) => [off, false] as const),
  ]);
  const expand = (model: object): object => ({
    execute: 'query-cpu-model-expansion',
    arguments: { type: 'static', model },
  });
  const [greeting, , models, most, wanted, transport] = await converse(accelerator, [
    { execute: 'qmp_capabilities' },
    { execute: 'query-cpu-definitions' },
    expand({ name: 'max' }),
    expand({ name, props }),
    { execute: 'device-list-properties', arguments: { typename: 'virtio-mmio' } },
  ]);

  const model = parseAnswer(Models, models).return.find(
    (each) => each.name === name && each['migration-safe'],
  );
  if (!model) {
    throw new TorporError(
      'invalid_request',
      `${quote(name)} is no CPU baseline of QEMU. Give --cpu a fixed model such as Haswell-noTSX or EPYC; "${QEMU} -cpu help" lists them.`,
    );
  }
  const [available, all] = [featuresOf(most), featuresOf(wanted)];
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
    features: all.filter((feature) => available.includes(feature)),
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
  const refusal = Refusal.safeParse(answer).data?.error.desc;
  if (refusal === undefined) return schema.parse(answer);
  throw new TorporError('machine_failed', `QEMU refused to describe itself: ${refusal}.`);
}

/** The greeting, and the answer to each command. */
async function converse(accelerator: string, commands: object[]): Promise<unknown[]> {
  const input = [...commands, { execute: 'quit' }].map((command) => `${JSON.stringify(command)}\n`).join('');
  const { stdout, stderr, failed } = await execa(
    QEMU,
    [
      '-M',
      'microvm',
      '-accel',
      accelerator,
      '-S',
      '-nodefaults',
      '-no-user-config',
      '-display',
      'none',
      '-qmp',
      'stdio',
    ],
    { input, env: { PATH: SEARCH_PATH }, lines: true, timeout: 60_000, reject: false },
  );
  if (!failed) return stdout.map((line): unknown => JSON.parse(line));
  const said = stderr.length > 0 ? ` (${stderr.join(' ')})` : '';
  throw new TorporError('not_installed', `${QEMU} does not run${said}. Run "torpor doctor --fix".`);
}
