import { z } from 'zod';
import { vmTable } from '../bus/storage/table.js';
import { Torpor } from './client.js';

const Names = z.array(z.string()).catch([]);

/**
 * The secrets that a VM can get back from one of its `earlier` or `kept` snapshots: those in that snapshot's memory,
 * and those of the options that return with it. The VM's view does not have them. It is no part of the SDK.
 */
export async function pastSecrets(client: Torpor, vm: string, snapshot: string): Promise<string[]> {
  const pasts = (await vmTable(Torpor.busOf(client)).get(vm))?.value.vm?.pasts ?? [];
  const { formerSecrets = [], changes = [] } =
    pasts.find(({ snapshots }) => snapshots.includes(snapshot)) ?? {};
  return [...formerSecrets, ...Names.parse(changes.find(({ option }) => option === 'secrets')?.from)];
}
