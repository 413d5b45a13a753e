import { z } from 'zod';
import { Effect, EffectResult, EffectScope } from '../../values/effects.js';
import { Key, Name } from '../../values/names.js';
import { declareCommand } from '../declaration.js';
import { VmResult } from '../results.js';

export const SettleEffect = z
  .strictObject({
    vm: Name,
    key: Key,
    scope: EffectScope.optional(),
    done: z.boolean().describe('Whether it happened. If not, the agent may perform it.'),
    result: EffectResult.optional(),
  })
  .refine(({ done, result }) => done || result === undefined, 'only an effect that is done has a "result"');
export type SettleEffect = z.infer<typeof SettleEffect>;

export const effectSettle = declareCommand({
  subject: 'effect.settle',
  summary: 'Say how an unknown effect ended.',
  body: SettleEffect,
  result: VmResult.extend({ effect: Effect.omit({ result: true }) }),
  events: ['effect.settled'],
  lane: 'control',
  resources: ({ vm, scope }) =>
    scope === 'family' ? [{ kind: 'fleet', what: "a whole family's effects" }] : [{ kind: 'vm', vm }],
  rest: {
    id: 'settleEffect',
    tag: 'records',
    endpoint: 'POST /v1/vms/{vm}/effects/settle',
    scopes: ['manage'],
    body: z.strictObject(SettleEffect.shape).omit({ vm: true }),
    response: { schema: Effect, from: ({ effect }, { result }) => ({ ...effect, result }) },
  },
});
