// The answers to status requests. They come from the records alone, so they wake nothing and need no owner.
import { TorporError } from '../../schemas/errors.js';
import { LIMITS } from '../../schemas/limits.js';
import { viewOf } from '../../schemas/records.js';
import { type PageRequest, STATUS } from '../../schemas/status.js';
import { Snapshot, type Vm } from '../../schemas/views.js';
import type { Bus } from './bus.js';
import { encodeJson } from './messages.js';
import { serve } from './rpc.js';
import { snapshotTable, type Table, vmTable } from './table.js';

/** With one more item of the largest size, a page still fits in a message. */
const PAGE_BYTES = LIMITS.messageBytes - 2 * LIMITS.optionsBytes;

export function unknownVm(name: string): TorporError {
  return new TorporError('not_found', `There is no VM named ${name}. Create it first, or check the name.`);
}

/** A deleted VM is found, in the state `deleted`, until its name is used again. */
export async function getVm(bus: Bus, name: string): Promise<{ ok: true; vm: Vm }> {
  const record = await vmTable(bus).get(name);
  const vm = record && viewOf(record.value);
  if (!vm) throw unknownVm(name);
  return { ok: true, vm };
}

export async function listVms(
  bus: Bus,
  request: PageRequest,
): Promise<{ ok: true; vms: Vm[]; next: string | null }> {
  const { items, next } = await page(vmTable(bus), request, (record) =>
    record.vm?.state === 'deleted' ? undefined : viewOf(record),
  );
  return { ok: true, vms: items, next };
}

export async function listSnapshots(
  bus: Bus,
  request: PageRequest,
): Promise<{ ok: true; snapshots: Snapshot[]; next: string | null }> {
  const { items, next } = await page(snapshotTable(bus), request, (record) =>
    record.deletedBy ? undefined : Snapshot.parse(record),
  );
  return { ok: true, snapshots: items, next };
}

export function serveStatus(bus: Bus): void {
  serve(bus, 'status.vm.get', STATUS['status.vm.get'].request, ({ vm }) => getVm(bus, vm));
  serve(bus, 'status.vm.list', STATUS['status.vm.list'].request, (request) => listVms(bus, request));
  serve(bus, 'status.snapshot.list', STATUS['status.snapshot.list'].request, (request) =>
    listSnapshots(bus, request),
  );
}

/** The limit counts tombstones too, so a page can be short, or empty, and still have a next. */
async function page<T, View>(
  table: Table<T>,
  { after = '', limit = LIMITS.pageItems }: PageRequest,
  view: (record: T) => View | undefined,
): Promise<{ items: View[]; next: string | null }> {
  const names = (await table.names()).filter((name) => name > after);
  const records = await Promise.all(names.slice(0, limit).map((name) => table.get(name)));
  const items: View[] = [];
  let [count, bytes] = [0, 0];
  for (const record of records) {
    if (bytes > PAGE_BYTES) break;
    count++;
    const item = record && view(record.value);
    if (item === undefined) continue;
    items.push(item);
    bytes += encodeJson(item).length;
  }
  return { items, next: count < names.length ? (names[count - 1] ?? null) : null };
}
