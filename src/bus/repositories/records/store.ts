import { StoreBinding, StoreLease, StoreReport } from '../../../../schemas/records/store.js';
import type { Connection } from '../../connection/connection.js';
import { type SingleRecord, Table } from '../../storage/table.js';
import { TABLE } from '../../streams/definitions.js';

export type { SingleRecord };

/** What the whole fleet knows about its snapshot store. */
export interface StoreRecords {
  /** Names the store that this bus uses. */
  binding: SingleRecord<StoreBinding>;
  /** What the latest garbage collection found. It is missing until the first one has ended. */
  report: SingleRecord<StoreReport>;
  /** A lease that is held while a collection runs. */
  collector: SingleRecord<StoreLease>;
  /** A lease that the host which started the latest collection holds until the next is due. */
  schedule: SingleRecord<StoreLease>;
}

export function storeRecords(bus: Connection): StoreRecords {
  return {
    binding: new Table(bus, TABLE.fleet, StoreBinding).record('store'),
    report: new Table(bus, TABLE.fleet, StoreReport).record('store-report'),
    collector: new Table(bus, TABLE.fleet, StoreLease).record('store-collector'),
    schedule: new Table(bus, TABLE.fleet, StoreLease).record('store-schedule'),
  };
}
