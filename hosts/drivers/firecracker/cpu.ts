import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { parseJson, quote } from '../../../schemas/parse.js';

const BUILT_IN = ['C3', 'T2', 'T2S', 'T2CL', 'T2A'];

/** Flags that tell of the kernel or of KVM, and that a richer host may lack. No guest needs them of the CPU. */
const NOT_OF_THE_CPU = [
  ...['hypervisor', 'x2apic', 'tsc_deadline_timer', 'tsc_adjust', 'arat', 'ht', 'up', 'cpuid_fault'],
  ...['tsc_known_freq', 'tsc_reliable', 'constant_tsc', 'nonstop_tsc', 'rep_good', 'nopl', 'cpuid'],
  ...['xtopology', 'extd_apicid', 'amd_dcm', 'pti', 'invpcid_single'],
];

/** Firecracker checks the rest. */
const CustomTemplate = z.record(z.string(), z.unknown(), 'expected a JSON object');

export interface Baseline {
  name: string;
  builtIn?: string;
  custom?: object;
}

/** Takes the name of one of Firecracker's own CPU templates, or the path of a custom one. */
export async function readBaseline(cpu: string | undefined): Promise<Baseline> {
  if (cpu === undefined) return { name: 'host' };
  const builtIn = BUILT_IN.find((name) => name === cpu.toUpperCase());
  if (builtIn !== undefined) return { name: builtIn, builtIn };
  const bytes = await readFile(cpu).catch((error: unknown) => {
    throw new TorporError(
      'invalid_request',
      `${quote(cpu)} is no CPU baseline of Firecracker (${messageOf(error)}). Give --cpu one of ${BUILT_IN.join(', ')}, or the path of a CPU template in JSON.`,
    );
  });
  const custom = parseJson(CustomTemplate, bytes, `CPU template ${quote(cpu)}`);
  return {
    name: `custom-${createHash('sha256').update(JSON.stringify(custom)).digest('hex').slice(0, 16)}`,
    custom,
  };
}

export function featuresAmong(flags: string[]): string[] {
  return flags.filter((flag) => !NOT_OF_THE_CPU.includes(flag)).sort();
}
