// OLD-API: use `bus.store.binding` and `bus.store.report`.
import type { StoreReport } from '../../../schemas/records/store.js';
import type { Bus } from '../../../src/bus/bus.js';

export const bindingRecord = (bus: Pick<Bus, 'store'>): Bus['store']['binding'] => bus.store.binding;

export async function readReport(bus: Pick<Bus, 'store'>): Promise<StoreReport | undefined> {
  return (await bus.store.report.get())?.value;
}
