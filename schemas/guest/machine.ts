import { z } from 'zod';

/** A machine's size is fixed when its template is booted. `memoryMib` is the most that it can grow to. */
export const MachineSize = z.object({
  vcpus: z.int().min(1),
  memoryMib: z.int().min(1),
  diskMib: z.int().min(1),
});
export type MachineSize = z.infer<typeof MachineSize>;

/** What a snapshot needs from the host that restores it. */
export const Platform = z.object({
  driver: z.string(),
  version: z.string(),
  accelerator: z.string(),
  /** The driver's names for the set of devices, the CPU model and the CPU features that the guest saw. */
  devices: z.string(),
  cpu: z.string().regex(/^[\w.,=+-]+$/),
  cpuFeatures: z.array(z.string()),
  /** A driver records the fields below only if a restore depends on them. */
  cpuVendor: z.string().optional(),
  hostKernel: z.string().optional(),
  stateFormat: z.string().optional(),
});
export type Platform = z.infer<typeof Platform>;
