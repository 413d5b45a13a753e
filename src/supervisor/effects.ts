// The effects that the agent may be performing now. The journal itself is on the bus.
import { TorporError } from '../../schemas/errors.js';
import type { OpenEffect, SupervisorState, Turn } from '../../schemas/guest/supervisor-state.js';
import { LIMITS } from '../../schemas/limits.js';
import { quote } from '../../schemas/parsing/parse.js';
import { addCall, hasRoom } from './calls.js';
import { type Draft, isDue, takeOut } from './draft.js';

type EffectName = Pick<OpenEffect, 'key' | 'scope'>;

const sameAs =
  ({ key, scope }: EffectName) =>
  (other: EffectName): boolean =>
    other.key === key && other.scope === scope;

export function hasStaleEffect({ effects }: SupervisorState): boolean {
  return effects.some(({ isStale }) => isStale);
}

export function beginEffect(
  draft: Draft,
  connection: number,
  name: EffectName,
  turn: Turn | undefined,
): void {
  const { effects, calls } = draft.state;
  if (effects.length >= LIMITS.openRequests)
    throw new TorporError(
      'queue_full',
      `${LIMITS.openRequests} effects are in progress, which is the limit. Finish one first.`,
    );
  const beginning = calls.flatMap(({ operation }) => (operation.op === 'effectBegin' ? [operation] : []));
  if ([...effects, ...beginning].some(sameAs(name)))
    throw new TorporError(
      'conflict',
      `The effect ${quote(name.key)} is in progress in this VM. End that call first.`,
    );
  addCall(draft, { connection, turn: turn?.key ?? null, operation: { op: 'effectBegin', ...name } });
}

export function openEffect({ state }: Draft, { key, scope }: EffectName, turn: Turn | undefined): void {
  const untilMs = turn ? null : state.nowMs + LIMITS.holdMs;
  state.effects.push({ key, scope, messageId: turn?.id ?? null, untilMs, isStale: false, isForeign: false });
}

export function finishEffect(draft: Draft, connection: number, name: EffectName): void {
  // What it has to report may be only that it had no network.
  if (draft.state.effects.find(sameAs(name))?.isStale)
    throw new TorporError(
      'interrupted',
      'The VM was restored in the middle of this effect. Give it up, and begin it again.',
    );
  addCall(draft, { connection, turn: null, operation: { op: 'effectDone', ...name } });
}

export function releaseEffect(draft: Draft, connection: number, name: EffectName, undone: boolean): void {
  const isCancelled = closeEffect(draft, name)?.isForeign === true && name.scope === 'vm';
  addCall(draft, {
    connection,
    turn: null,
    operation: { op: 'effectRelease', ...name, undone },
    isCancelled,
  });
}

export function closeEffect({ state }: Draft, name: EffectName): OpenEffect | undefined {
  return takeOut(state.effects, sameAs(name))[0];
}

/** Leaves the effect's outcome unknown. That is so even if there is no room to tell the host. */
export function abandon(draft: Draft, { key, scope }: EffectName): void {
  closeEffect(draft, { key, scope });
  const operation = { op: 'effectRelease', key, scope, undone: false } as const;
  if (hasRoom(draft, operation)) addCall(draft, { connection: null, turn: null, operation });
}

export function abandonEffects(draft: Draft, which: (effect: OpenEffect) => boolean): void {
  for (const effect of draft.state.effects.filter(which)) abandon(draft, effect);
}

export function tickEffects(draft: Draft): void {
  abandonEffects(draft, ({ untilMs }) => isDue(draft, untilMs));
}
