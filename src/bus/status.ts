// The answers to status requests. They come from the bus alone, so they wake nothing and need no owner.
import pLimit from 'p-limit';
import { TorporError } from '../../schemas/errors.js';
import { LIMITS } from '../../schemas/limits.js';
import { Host } from '../../schemas/records/hosts.js';
import { positionOf } from '../../schemas/records/position.js';
import { snapshotViewOf } from '../../schemas/records/snapshot.js';
import { viewOf, type VmData } from '../../schemas/records/vm.js';
import { type PageRequest, STATUS } from '../../schemas/requests/status.js';
import type { StatusRequest, StatusResponse, StatusSubject } from '../../schemas/requests/status.js';
import { Effect } from '../../schemas/values/effects.js';
import { Timer } from '../../schemas/values/timers.js';
import { Letter, Template, type Vm } from '../../schemas/values/views.js';
import type { Bus } from './bus.js';
import { unknownVm } from './repositories/records/vms.js';
import { Page, pageByName, pageBySequence } from './storage/pages.js';

/** These limits apply to each subject, so that a flood of requests cannot use up a worker's memory. */
const ANSWERS_AT_ONCE = 8;
const MAX_WAITING = 10_000;

/** A deleted VM is found, in the state `deleted`, until its name is used again. */
export async function getVm(bus: Pick<Bus, 'vms'>, name: string): Promise<{ ok: true; vm: Vm }> {
  const record = await bus.vms.get(name);
  const vm = record && viewOf(record.value);
  if (!vm) throw unknownVm(name);
  return { ok: true, vm };
}

type Answers = { [S in StatusSubject]: (bus: Bus, request: StatusRequest<S>) => Promise<StatusResponse<S>> };

const ANSWERS: Answers = {
  'status.vm.get': (bus, { vm }) => getVm(bus, vm),
  async 'status.vm.list'(bus, request) {
    const { items, next } = await pageByName(bus.vms, request, (record) =>
      record.vm?.state === 'deleted' ? undefined : viewOf(record),
    );
    return { ok: true, vms: items, next };
  },
  async 'status.snapshot.list'(bus, request) {
    const { items, next } = await pageByName(bus.snapshots, request, (record) =>
      record.deletedBy ? undefined : snapshotViewOf(record),
    );
    return { ok: true, snapshots: items, next };
  },
  'status.template.list': listTemplates,
  async 'status.host.list'(bus, request) {
    const { items, next } = await pageByName(bus.hosts, request, (record) => Host.parse(record));
    return { ok: true, hosts: items, next };
  },
  async 'status.vm.logs'(bus, { vm, after = 0 }) {
    const stored = bus.logs.each((await requireVm(bus, vm)).uid, after);
    const { items, next } = await pageBySequence(stored, ({ seq, timeUs, text }) => [
      seq,
      { seq, time: toTime(timeUs), text },
    ]);
    return { ok: true, pieces: items, next };
  },
  async 'status.fork.list'(bus, { vm, scope = 'children', after = 0 }) {
    const stored = bus.forks.list(await requireVm(bus, vm), scope, after);
    const { items, next } = await pageBySequence(stored, (entry) => entry);
    return { ok: true, forks: items, next };
  },
  async 'status.timer.list'(bus, { vm }) {
    const { uid } = await requireVm(bus, vm);
    const record = await bus.timers.get(vm);
    const timers = record?.value.uid === uid ? record.value.timers : [];
    return { ok: true, timers: timers.map((timer) => Timer.parse(timer)) };
  },
  async 'status.effect.list'(bus, { vm, scope = 'vm', after }) {
    const stored = bus.effects.of(await requireVm(bus, vm), scope).entries(after);
    const { items, next } = await pageBySequence(stored, (row) => [row.revision, Effect.parse(row.value)]);
    return { ok: true, effects: items, next };
  },
  async 'status.letter.list'(bus, { vm, after = 0 }) {
    const { items, next } = await pageBySequence(bus.deadLetters.each(vm, after), ({ seq, key, letter }) => [
      seq,
      Letter.parse({ ...letter, letter: key, sentAt: toTime(positionOf(key).timeUs) }),
    ]);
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
  for (const subject of Object.keys(STATUS) as StatusSubject[]) {
    const limit = pLimit(ANSWERS_AT_ONCE);
    bus.live.status(subject).serve((request) => {
      if (limit.pendingCount < MAX_WAITING) return limit(() => answerStatus(bus, subject, request));
      throw new TorporError('queue_full', `${MAX_WAITING} requests wait on ${subject}. Try again later.`);
    });
  }
}

async function requireVm(bus: Bus, name: string): Promise<VmData> {
  const vm = await bus.vms.find(name);
  if (!vm) throw unknownVm(name);
  return vm;
}

function toTime(timeUs: number): string {
  return new Date(timeUs / 1000).toISOString();
}

/** A page can end among one template's versions. Its `next` then names the last version listed, such as `bot@8`. */
async function listTemplates(
  bus: Bus,
  request: PageRequest,
): Promise<StatusResponse<'status.template.list'>> {
  const { after = '', limit = LIMITS.pageItems } = request;
  const [afterName = '', afterVersion] = after.split('@');
  const names = await bus.templates.namesAfter(afterName, limit + 1);
  if (afterVersion !== undefined) names.unshift(afterName);
  const page = new Page<Template>();
  let next = after;
  for (const name of names.slice(0, limit)) {
    for (const entry of (await bus.templates.get(name))?.value.versions ?? []) {
      if (entry.deletedBy || (name === afterName && entry.version <= Number(afterVersion))) continue;
      if (!page.add(Template.parse({ name, ...entry }))) return { ok: true, templates: page.items, next };
      next = `${name}@${entry.version}`;
    }
    next = name;
  }
  return { ok: true, templates: page.items, next: names.length > limit ? next : null };
}
