import { StoreBinding, StoreReport, UpkeepTurn } from '../../../schemas/records/store.js';
import type { Bus } from '../../../src/bus/bus.js';
import { STREAM } from '../../../src/bus/streams/definitions.js';
import { PREFIX } from '../../../src/bus/streams/subjects.js';
import { type Revised, type StoredSchema, Table } from '../../../src/bus/storage/table.js';

export interface FleetRecord<T> {
  get(): Promise<Revised<T> | undefined>;
  /** Undefined if someone else wrote since `revision`. */
  put(value: T, revision: number): Promise<number | undefined>;
}

function record<T>(name: string, schema: StoredSchema<T>): (bus: Bus) => FleetRecord<T> {
  return (bus) => {
    const table = new Table(bus, { stream: STREAM.fleet, prefix: PREFIX.fleet }, schema);
    return { get: () => table.get(name), put: (value, revision) => table.put(name, value, revision) };
  };
}

export const bindingRecord = record<StoreBinding>('store', StoreBinding);
export const reportRecord = record<StoreReport>('store-report', StoreReport);
/** Held while a collection runs. */
export const collectorRecord = record<UpkeepTurn>('store-collector', UpkeepTurn);
/** Held by the host that started the latest collection, until the next is due. */
export const scheduleRecord = record<UpkeepTurn>('store-schedule', UpkeepTurn);

/** Undefined until the first collection has ended. */
export async function readReport(bus: Bus): Promise<StoreReport | undefined> {
  return (await reportRecord(bus).get())?.value;
}
