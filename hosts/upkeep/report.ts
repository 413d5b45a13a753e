import type { Bus } from '../../src/bus/bus.js';
export function readReport(
  bus: Bus,
): Promise<{ at: string; storedBytes: number; vms: Record<string, number | undefined> } | undefined> {
  void bus;
  return Promise.resolve(undefined);
}
