import { z } from 'zod';

/** Fixed when a template is booted. `memoryMib` is the most that the machine can have. */
export const Shape = z.object({ vcpus: z.int().min(1), memoryMib: z.int().min(1), diskMib: z.int().min(1) });
export type Shape = z.infer<typeof Shape>;

/** What a snapshot needs from the host that restores it. */
export const Platform = z.object({
  driver: z.string(),
  version: z.string(),
  accelerator: z.string(),
  /** The driver's name for the set of devices, and for the CPU that the guest saw. */
  devices: z.string(),
  cpu: z.string().regex(/^[\w.,=+-]+$/),
  /** By the driver's names for them. */
  cpuFeatures: z.array(z.string()),
  /** These are recorded only where they matter. */
  cpuVendor: z.string().optional(),
  hostKernel: z.string().optional(),
  stateFormat: z.string().optional(),
});
export type Platform = z.infer<typeof Platform>;
