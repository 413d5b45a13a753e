// Turns the --cpu option into a Firecracker CPU template, which decides the CPU features that a guest sees.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { assertBounded } from '../../../schemas/parsing/json-bounds.js';
import { parseJson, quote } from '../../../schemas/parsing/parse.js';
import { readSettingsFile } from '../../../schemas/config/settings-file.js';
import { NESTING } from '../compatibility.js';
import type { HostCpu } from '../kvm.js';

/** CPU names by vendor and family/model/stepping. Firecracker compares all four before it applies a template. */
const MODELS: Record<string, string | undefined> = {
  'GenuineIntel 6/85/4': 'Intel Skylake',
  'GenuineIntel 6/85/7': 'Intel Cascade Lake',
  'GenuineIntel 6/106/6': 'Intel Ice Lake',
  'AuthenticAMD 25/1/1': 'AMD Milan',
};

/** Firecracker's own templates, with the only CPUs that it boots them on. Each hides nested virtualization. */
const BUILT_IN = new Map([
  ['C3', ['Intel Skylake', 'Intel Cascade Lake', 'Intel Ice Lake']],
  ['T2', ['Intel Skylake', 'Intel Cascade Lake', 'Intel Ice Lake']],
  ['T2S', ['Intel Skylake', 'Intel Cascade Lake']],
  ['T2CL', ['Intel Cascade Lake', 'Intel Ice Lake']],
  ['T2A', ['AMD Milan']],
]);

/** Clears `vmx` and `svm`. Firecracker applies modifiers in order, so these go last. */
const HIDE_NESTING = [
  { leaf: '0x1', subleaf: '0x0', flags: 0, modifiers: [{ register: 'ecx', bitmap: '0b0xxxxx' }] },
  { leaf: '0x80000001', subleaf: '0x0', flags: 0, modifiers: [{ register: 'ecx', bitmap: '0b0xx' }] },
];

/** Flags that describe the kernel or KVM, and that a better CPU may lack. No guest needs them from the CPU. */
const SOFTWARE_FLAGS = `hypervisor x2apic tsc_deadline_timer tsc_adjust arat ht up cpuid_fault
  tsc_known_freq tsc_reliable constant_tsc nonstop_tsc rep_good nopl cpuid
  xtopology extd_apicid amd_dcm pti invpcid_single`.split(/\s+/);

/** Firecracker itself checks the other fields of a custom template. */
const CustomTemplate = z.looseObject(
  { cpuid_modifiers: z.array(z.unknown()).optional() },
  'expected a JSON object',
);

/** What --cpu selects, which Firecracker calls a CPU template. Exactly one of `builtIn` and `custom` is set. */
export interface CpuBaseline {
  name: string;
  builtIn?: string;
  custom?: object;
}

/** Takes the name of a built-in CPU template, or a custom one's path. The default is the host's CPU, less nesting. */
export async function readBaseline(cpu: string | undefined, host: HostCpu): Promise<CpuBaseline> {
  if (cpu === undefined) return { name: 'host', custom: { cpuid_modifiers: HIDE_NESTING } };
  const builtIn = cpu.toUpperCase();
  if (BUILT_IN.has(builtIn)) {
    assertSupported(builtIn, host);
    return { name: builtIn, builtIn };
  }
  const bytes = await readSettingsFile(cpu, (error) => {
    const message = `${quote(cpu)} is no CPU baseline of Firecracker (${messageOf(error)}). Give --cpu one of ${[...BUILT_IN.keys()].join(', ')}, or the path of a CPU template in JSON.`;
    throw new TorporError('invalid_request', message);
  });
  assertBounded(bytes, `CPU template ${quote(cpu)}`);
  const custom = parseJson(CustomTemplate, bytes, `CPU template ${quote(cpu)}`);
  return {
    name: `custom-${createHash('sha256').update(JSON.stringify(custom)).digest('hex').slice(0, 16)}`,
    custom: { ...custom, cpuid_modifiers: [...(custom.cpuid_modifiers ?? []), ...HIDE_NESTING] },
  };
}

function assertSupported(builtIn: string, { vendor, signature, name }: HostCpu): void {
  const model = MODELS[`${vendor} ${signature}`] ?? '';
  const supported = [...BUILT_IN].flatMap(([each, models]) => (models.includes(model) ? [each] : []));
  if (supported.includes(builtIn)) return;
  const others = supported.length > 0 ? `${supported.join(', ')} or ` : '';
  const message = `Firecracker's CPU template ${builtIn} runs only on ${BUILT_IN.get(builtIn)?.join(', ')}, and this host has ${name} (family/model/stepping ${signature}). Leave --cpu out, or give it ${others}the path of a custom CPU template in JSON.`;
  throw new TorporError('invalid_request', message);
}

/** The host's CPU flags that another host must have to restore a snapshot that was taken here. */
export function featuresAmong(flags: string[]): string[] {
  return flags.filter((flag) => !SOFTWARE_FLAGS.includes(flag) && !NESTING.includes(flag)).sort();
}
