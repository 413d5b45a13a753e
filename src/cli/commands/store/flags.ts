import type { Command } from 'commander';
import type { Whereabouts } from '../../../../hosts/snapshots/collection/session.js';
import { findBusUrl } from '../../../bus/connection/address.js';
import { type BusFlags, withBusFlags } from '../../arguments.js';

export interface StoreFlags extends BusFlags {
  store?: string;
  storeKey?: string;
}

export function withStoreFlags(command: Command): Command {
  return withBusFlags(command)
    .option('--store <location>', "a folder or s3://BUCKET[/PREFIX] (default: that of the bus's latest host)")
    .option('--store-key <file>', 'the key file, if the store is encrypted');
}

export async function whereabouts({ url, store, storeKey }: StoreFlags): Promise<Whereabouts> {
  return { url: await findBusUrl(url), location: store, keyFile: storeKey };
}
