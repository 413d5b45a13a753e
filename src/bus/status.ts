// The answers to status requests. They come from the bus alone, so they wake nothing and need no owner.
import { LogRecord } from '../../schemas/agent-records.js';
import { Effect } from '../../schemas/effects.js';
import { TorporError } from '../../schemas/errors.js';
import { Host } from '../../schemas/hosts.js';
import { LIMITS } from '../../schemas/limits.js';
import { parseStored } from '../../schemas/parse.js';
import { positionOf } from '../../schemas/position.js';
import { DeadLetter, snapshotViewOf, viewOf, type VmData } from '../../schemas/records.js';
import {
  type PageRequest,
  STATUS,
  type StatusRequest,
  type StatusResponse,
  type StatusSubject,
} from '../../schemas/status.js';
import { Timer } from '../../schemas/timers.js';
import { Letter, Template, type Vm } from '../../schemas/views.js';
import type { Bus } from './bus.js';
import { effectTable } from './effects.js';
import { eachFork } from './forks.js';
import { eachMessage, encodeJson } from './messages.js';
import { serve } from './rpc.js';
import { STREAM } from './streams.js';
import { subjects } from './subjects.js';
import { hostTable, snapshotTable, type Table, templateTable, timerTable, vmTable } from './table.js';

/** With one more item of the largest size, a page still fits in a message. */
const PAGE_BYTES = LIMITS.messageBytes - 2 * LIMITS.optionsBytes;
/** More would outlive the young heap, and make a worker that is listed grow. */
const READS_AT_ONCE = 25;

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

type Answers = { [S in StatusSubject]: (bus: Bus, request: StatusRequest<S>) => Promise<StatusResponse<S>> };

const ANSWERS: Answers = {
  'status.vm.get': (bus, { vm }) => getVm(bus, vm),
  async 'status.vm.list'(bus, request) {
    const { items, next } = await page(vmTable(bus), request, (record) =>
      record.vm?.state === 'deleted' ? undefined : viewOf(record),
    );
    return { ok: true, vms: items, next };
  },
  async 'status.snapshot.list'(bus, request) {
    const { items, next } = await page(snapshotTable(bus), request, (record) =>
      record.deletedBy ? undefined : snapshotViewOf(record),
    );
    return { ok: true, snapshots: items, next };
  },
  async 'status.template.list'(bus, request) {
    const { items, next } = await page(templateTable(bus), request, ({ name, versions }) =>
      versions.filter(({ deletedBy }) => !deletedBy).map((version) => Template.parse({ name, ...version })),
    );
    return { ok: true, templates: items.flat(), next };
  },
  async 'status.host.list'(bus, request) {
    const { items, next } = await page(hostTable(bus), request, (record) => Host.parse(record));
    return { ok: true, hosts: items, next };
  },
  async 'status.vm.logs'(bus, { vm, after = 0 }) {
    const stored = eachMessage(bus, STREAM.logs, subjects.log((await dataOf(bus, vm)).uid), after + 1);
    const { items, next } = await pageOf(stored, ({ data, position: { seq, timeUs } }) => [
      seq,
      { seq, time: toTime(timeUs), text: parseStored(LogRecord, data, 'log').text },
    ]);
    return { ok: true, pieces: items, next };
  },
  async 'status.fork.list'(bus, { vm, scope = 'children', after = 0 }) {
    const { items, next } = await pageOf(
      eachFork(bus, await dataOf(bus, vm), scope, after),
      (entry) => entry,
    );
    return { ok: true, forks: items, next };
  },
  async 'status.timer.list'(bus, { vm }) {
    const [{ uid }, record] = [await dataOf(bus, vm), await timerTable(bus).get(vm)];
    const timers = record?.value.uid === uid ? record.value.timers : [];
    return { ok: true, timers: timers.map((timer) => Timer.parse(timer)) };
  },
  async 'status.effect.list'(bus, { vm, scope = 'vm', after }) {
    const stored = effectTable(bus, await dataOf(bus, vm), scope).entries(after);
    const { items, next } = await pageOf(stored, ({ value, revision }) => [revision, Effect.parse(value)]);
    return { ok: true, effects: items, next };
  },
  async 'status.letter.list'(bus, { vm, after = 0 }) {
    const stored = eachMessage(bus, STREAM.dead, subjects.deadLetters(vm), after + 1);
    const { items, next } = await pageOf(stored, ({ subject, data, position }) => {
      const letter = subject.slice(subject.lastIndexOf('.') + 1);
      const sentAt = toTime(positionOf(letter).timeUs);
      return [
        position.seq,
        Letter.parse({ ...parseStored(DeadLetter, data, 'dead letter'), letter, sentAt }),
      ];
    });
    return { ok: true, letters: items, next };
  },
};

export function answerStatus<S extends StatusSubject>(
  bus: Bus,
  subject: S,
  request: StatusRequest<S>,
): Promise<StatusResponse<S>> {
  return ANSWERS[subject](bus, request);
}

export function serveStatus(bus: Bus): void {
  for (const subject of Object.keys(STATUS) as StatusSubject[])
    serve<StatusRequest<StatusSubject>>(bus, subject, STATUS[subject].request, (request) =>
      answerStatus(bus, subject, request),
    );
}

async function dataOf(bus: Bus, name: string): Promise<VmData> {
  const vm = (await vmTable(bus).get(name))?.value.vm;
  if (!vm) throw unknownVm(name);
  return vm;
}

function toTime(timeUs: number): string {
  return new Date(timeUs / 1000).toISOString();
}

/** Of things that are read in the order of their sequences. */
async function pageOf<T, View>(
  stored: AsyncIterable<T>,
  view: (item: T) => [seq: number, View],
): Promise<{ items: View[]; next: number | null }> {
  const items: View[] = [];
  let bytes = 0;
  for await (const each of stored) {
    const [seq, item] = view(each);
    bytes += encodeJson(item).length;
    if (items.push(item) >= LIMITS.pageItems || bytes > PAGE_BYTES) return { items, next: seq };
  }
  return { items, next: null };
}

/** The limit counts tombstones too, so a page can be short, or empty, and still have a next. */
async function page<T, View>(
  table: Table<T>,
  { after = '', limit = LIMITS.pageItems }: PageRequest,
  view: (record: T) => View | undefined,
): Promise<{ items: View[]; next: string | null }> {
  const names = await table.namesAfter(after, limit + 1);
  const items: View[] = [];
  let [count, bytes] = [0, 0];
  while (count < Math.min(names.length, limit) && bytes <= PAGE_BYTES) {
    const batch = names.slice(count, Math.min(count + READS_AT_ONCE, limit));
    for (const record of await Promise.all(batch.map((name) => table.get(name)))) {
      if (bytes > PAGE_BYTES) break;
      count++;
      const item = record && view(record.value);
      if (item === undefined) continue;
      items.push(item);
      bytes += encodeJson(item).length;
    }
  }
  return { items, next: count < names.length ? (names[count - 1] ?? null) : null };
}
