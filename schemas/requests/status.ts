import { z } from 'zod';
import { Effect, EffectScope } from '../values/effects.js';
import { Host } from '../records/hosts.js';
import { LIMITS } from '../limits.js';
import { Name, TemplateReference } from '../values/names.js';
import { Timer } from '../values/timers.js';
import { Fork, Letter, LogPiece, Snapshot, Template, Vm } from '../values/views.js';

const AFTER = 'The "next" of the previous page.';

export const PageRequest = z.strictObject({
  after: Name.optional().describe(AFTER),
  limit: z.int().min(1).max(LIMITS.pageItems).optional(),
});
export type PageRequest = z.infer<typeof PageRequest>;

const ok = z.literal(true);
const next = Name.nullable();
const after = z.int().min(0).optional().describe(AFTER);
const nextSeq = z.int().nullable();

/** The read-only requests, by subject. They are not stored, and none wakes a VM or keeps it awake. */
export const STATUS = {
  'status.vm.get': { request: z.strictObject({ vm: Name }), response: z.object({ ok, vm: Vm }) },
  'status.vm.list': { request: PageRequest, response: z.object({ ok, vms: z.array(Vm), next }) },
  'status.snapshot.list': {
    request: PageRequest,
    response: z.object({ ok, snapshots: z.array(Snapshot), next }),
  },
  'status.template.list': {
    request: PageRequest.extend({ after: TemplateReference.optional().describe(AFTER) }),
    response: z.object({ ok, templates: z.array(Template), next: TemplateReference.nullable() }),
  },
  'status.host.list': { request: PageRequest, response: z.object({ ok, hosts: z.array(Host), next }) },
  'status.vm.logs': {
    request: z.strictObject({ vm: Name, after }),
    response: z.object({ ok, pieces: z.array(LogPiece), next: nextSeq }),
  },
  'status.fork.list': {
    request: z.strictObject({
      vm: Name,
      scope: z.enum(['children', 'family']).optional().describe('The default is "children".'),
      after,
    }),
    response: z.object({ ok, forks: z.array(Fork), next: nextSeq }),
  },
  'status.timer.list': {
    request: z.strictObject({ vm: Name }),
    response: z.object({ ok, timers: z.array(Timer) }),
  },
  'status.effect.list': {
    request: z.strictObject({ vm: Name, scope: EffectScope.optional(), after }),
    response: z.object({ ok, effects: z.array(Effect), next: nextSeq }),
  },
  'status.letter.list': {
    request: z.strictObject({ vm: Name.optional(), after }),
    response: z.object({ ok, letters: z.array(Letter), next: nextSeq }),
  },
} as const;

export type StatusSubject = keyof typeof STATUS;
export type StatusRequest<Subject extends StatusSubject> = z.infer<(typeof STATUS)[Subject]['request']>;
export type StatusResponse<Subject extends StatusSubject> = z.infer<(typeof STATUS)[Subject]['response']>;
