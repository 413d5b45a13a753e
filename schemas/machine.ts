import { z } from 'zod';

/** Fixed when a template is booted. */
export const Shape = z.object({ vcpus: z.int().min(1), memoryMib: z.int().min(1), diskMib: z.int().min(1) });
export type Shape = z.infer<typeof Shape>;

/** What a snapshot needs from the host that restores it. */
export const Platform = z.object({
  driver: z.string(),
  version: z.string(),
  accelerator: z.string(),
  /** The driver's name for the set of devices, and for the CPU that the guest saw. */
  devices: z.string(),
  cpu: z.string(),
});
export type Platform = z.infer<typeof Platform>;
