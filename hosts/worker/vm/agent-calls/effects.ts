import type { SettleEffect } from '../../../../schemas/commands/effect/settle.js';
import { TorporError } from '../../../../schemas/errors.js';
import type { OperationOf } from '../../../../schemas/guest/agent-requests.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { parse, quote } from '../../../../schemas/parsing/parse.js';
import type { Claim, EffectRecord } from '../../../../schemas/records/agent.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import type { VmData } from '../../../../schemas/records/vm.js';
import { Effect, EffectResult } from '../../../../schemas/values/effects.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import type { EffectTable } from '../../../../src/bus/repositories/agent/effects.js';
import { isAwake, liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { effectBytesAdded, effectSettled } from '../../../../src/lifecycle/transitions/commands.js';
import { runOf } from '../../../../src/lifecycle/transitions/vm.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import type { Turn } from '../messages/turn.js';

/** At the limit, a message's effect that has been settled for this long makes room for a new one. */
const KEPT_MS = LIMITS.outcomeDays * 86_400_000;

export type EffectsDeps = Pick<ActorServices, 'record' | 'step'> & BusWith<'effects' | 'vms'>;

type EffectName = Pick<Effect, 'key' | 'scope'>;
type Update = Pick<EffectRecord, 'state' | 'claim' | 'result' | 'isOfMessage'>;
type EffectStatus = Pick<Effect, 'state' | 'idempotencyKey' | 'result'>;

/** Records a VM's actions on the outside world. Each change is a compare-and-set, as forks share some effects. */
export class Effects {
  /** How many effects each scope has, counted when first needed. A family's other members may have added more since. */
  readonly #counts = new Map<string, number>();

  constructor(private readonly deps: EffectsDeps) {}

  /** Claims the effect, unless it is done. Undefined while another VM of the family is performing it. */
  async begin(name: EffectName, ref: number, turn: Turn | undefined): Promise<EffectStatus | undefined> {
    const { vm } = this.deps.record;
    const own = { uid: vm.uid, run: runOf(vm), ref };
    const originalId = turn && headerValue(turn.message.headers, HEADER.originalId);
    const isOfMessage =
      turn !== undefined && name.scope === 'vm' && name.key.startsWith(`${originalId ?? turn.cause.id}/`);
    // A call that is still open in the same run has never been answered, so it gets what it would have got.
    const isOwn = (claim: Claim | null | undefined): boolean =>
      claim?.uid === own.uid && claim.run === own.run && claim.ref === ref;
    const effect = await this.#change(name, async (before) => {
      if (isOwn(before?.claim)) return undefined;
      // A message id that is used again after its outcome has expired names another message.
      const ageMs = turn && before ? turn.cause.position.timeUs / 1000 - Date.parse(before.updatedAt) : 0;
      const isReusedId = isOfMessage && originalId === undefined && ageMs > KEPT_MS;
      if (isReusedId) return { state: 'unknown', claim: { ...own, found: 'new' } };
      if (before?.state === 'done') return undefined;
      if (before?.claim?.uid !== vm.uid && (await this.#claimant(before))) return undefined;
      return { state: 'unknown', claim: { ...own, found: before?.state ?? 'new' }, isOfMessage };
    });
    if (effect?.state === 'done') return statusOf(effect);
    if (!effect?.claim || !isOwn(effect.claim)) return undefined;
    await this.deps.record.assertOwner();
    await this.deps.step('effect:claimed', this.deps.record.name);
    return { state: effect.claim.found, idempotencyKey: effect.idempotencyKey };
  }

  /** Records that the effect is done. The first result stands. */
  async finish({ result, ...name }: OperationOf<'effectDone'>): Promise<EffectStatus | undefined> {
    parse(EffectResult, result, `result of the effect ${quote(name.key)}, which has happened`, 'too_large');
    await this.#chargeLargeResult(name.key, largeBytes(result));
    const effect = await this.#change(name, (before) =>
      before?.state === 'done' ? undefined : { state: 'done', claim: null, result },
    );
    return effect && statusOf(effect);
  }

  /** Gives up this VM's claim. `undone` says that the effect did not happen. Otherwise its outcome is unknown. */
  async release({ undone, ...name }: OperationOf<'effectRelease'>): Promise<void> {
    const { vm } = this.deps.record;
    await this.#change(name, (before) => {
      if (before?.claim?.uid !== vm.uid) return undefined;
      // A guest that went back to a snapshot cannot know what it did after that.
      return { state: undone && before.claim.run === runOf(vm) ? 'new' : 'unknown', claim: null };
    });
  }

  /** Runs `effect.settle`. */
  async settle({ key, scope = 'vm', done, result }: SettleEffect, cause: Cause): Promise<void> {
    const { record } = this.deps;
    const effect = await this.#change({ key, scope }, async (before) => {
      if (!before)
        throw new TorporError(
          'not_found',
          `${record.name} has no effect ${quote(key)} in the scope "${scope}". List them with "torpor effect ls".`,
        );
      if (before.state === 'done') {
        if (done && JSON.stringify(result) === JSON.stringify(before.result)) return undefined;
        throw new TorporError('conflict', `The effect ${quote(key)} is done, and its result stands.`);
      }
      if (!done && isAwake(await this.#claimant(before)))
        throw new TorporError(
          'conflict',
          `${before.vm} is performing ${quote(key)} now. Cancel its message first, or wait.`,
        );
      await this.#chargeLargeResult(key, largeBytes(result));
      return { state: done ? 'done' : 'new', claim: null, result };
    });
    await record.commit(effectSettled(record.vm, Effect.omit({ result: true }).parse(effect), cause));
  }

  /** The VM that may still be performing the effect. */
  async #claimant(effect: EffectRecord | undefined): Promise<VmData | undefined> {
    const record = effect?.claim && (await this.deps.bus.vms.get(effect.vm))?.value;
    const vm = record ? liveVm(record) : undefined;
    const isSameRun =
      vm && vm.uid === effect?.claim?.uid && runOf(vm) === effect.claim.run && vm.nextReason !== 'recover';
    return isSameRun ? vm : undefined;
  }

  /** Applies the update that `decide` gives, if any, and returns the effect as it then stands. */
  async #change(
    { key, scope }: EffectName,
    decide: (before: EffectRecord | undefined) => Update | undefined | Promise<Update | undefined>,
  ): Promise<EffectRecord | undefined> {
    const { vm, name } = this.deps.record;
    const table = this.deps.bus.effects.of(vm, scope);
    const idempotencyKey = this.deps.bus.effects.idempotencyKey(vm, scope, key);
    for (;;) {
      const before = await table.get(idempotencyKey);
      const update = await decide(before?.value);
      if (!update) return before?.value;
      if (!before) await this.#countNewEffect(table, `${scope}/${vm.uid}`);
      const effect: EffectRecord = {
        ...before?.value,
        result: undefined,
        format: 1,
        key,
        scope,
        idempotencyKey,
        vm: name,
        updatedAt: new Date().toISOString(),
        ...update,
      };
      if ((await table.put(idempotencyKey, effect, before?.revision ?? 0)) !== undefined) return effect;
    }
  }

  /** At the limit, deletes an old effect to make room for the new one, or else throws `queue_full`. */
  async #countNewEffect(table: EffectTable, counter: string): Promise<void> {
    const count = this.#counts.get(counter) ?? (await table.names()).length;
    this.#counts.set(counter, Math.min(count + 1, LIMITS.effects));
    if (count < LIMITS.effects || (await this.#forgetOldest(table))) return;
    const message = `The journal has ${LIMITS.effects} effects, which is the limit. Only those of messages are forgotten, after ${LIMITS.outcomeDays} days.`;
    throw new TorporError('queue_full', message);
  }

  /** Counts a large result against the VM's budget. The stream is shared, so one VM must not be able to fill it. */
  async #chargeLargeResult(key: string, bytes: number): Promise<void> {
    const { record } = this.deps;
    if (bytes === 0) return;
    while ((record.vm.effectBytes ?? 0) + bytes > LIMITS.largeResultsBytes) {
      if (await this.#forgetOldest(this.deps.bus.effects.of(record.vm, 'vm'))) continue;
      const message = `The effect ${quote(key)} has happened, but the journal has no room for another result over ${LIMITS.smallResultBytes} bytes. Return a reference instead.`;
      throw new TorporError('too_large', message);
    }
    await record.commit(effectBytesAdded(record.vm, bytes));
  }

  /** Removes the oldest effect that may be forgotten. False if there is none. */
  async #forgetOldest(table: EffectTable): Promise<boolean> {
    const { record } = this.deps;
    for await (const { value, revision } of table.entries()) {
      if (Date.now() - Date.parse(value.updatedAt) < KEPT_MS) break;
      if (value.state === 'unknown' || !value.isOfMessage) continue;
      await table.remove(revision);
      const bytes = largeBytes(value.result);
      if (bytes > 0) await record.commit(effectBytesAdded(record.vm, -bytes));
      return true;
    }
    return false;
  }
}

function largeBytes(result: unknown): number {
  const bytes = Buffer.byteLength(JSON.stringify(result ?? null));
  return bytes > LIMITS.smallResultBytes ? bytes : 0;
}

function statusOf({ state, idempotencyKey, result }: EffectRecord): EffectStatus {
  return { state, idempotencyKey, result };
}
