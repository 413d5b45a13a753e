import type { Claim, EffectRecord } from '../../../../schemas/records/agent.js';
import type { SettleEffect } from '../../../../schemas/commands/table.js';
import { Effect, EffectResult, type EffectScope } from '../../../../schemas/values/effects.js';
import { TorporError } from '../../../../schemas/errors.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { parse, quote } from '../../../../schemas/parsing/parse.js';
import type { Cause, VmData } from '../../../../schemas/records/vm.js';
import { effectTable, idempotencyKeyOf } from '../../../../src/bus/repositories/effects.js';
import { type Table, vmTable } from '../../../../src/bus/storage/table.js';
import { combine, isAwake, liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { succeeded } from '../../../../src/lifecycle/transitions/requests.js';
import { runOf } from '../../../../src/lifecycle/transitions/vm.js';
import type { OperationOf } from '../../../../schemas/guest/agent-requests.js';
import type { Services } from '../../services.js';
import type { Ledger } from '../owned-record.js';
import type { Turn } from '../messages/turn.js';

/** At the limit, a message's effect that has been settled for this long makes room for a new one. */
const KEPT_MS = LIMITS.outcomeDays * 86_400_000;

interface EffectName {
  key: string;
  scope: EffectScope;
}

type Update = Pick<EffectRecord, 'state' | 'claim' | 'result' | 'isOfMessage'>;
type Found = Pick<Effect, 'state' | 'idempotencyKey' | 'result'>;

/** The journal of a VM's actions on the outside world. Each change is a compare-and-set, as forks share theirs. */
export class Effects {
  /** Counted when first needed. A family's other members may have added more since. */
  readonly #counts = new Map<string, number>();

  constructor(
    private readonly services: Services,
    private readonly ledger: Ledger,
  ) {}

  /** Claims it, unless it is done. Undefined while another VM of the family is at work on it. */
  async begin(name: EffectName, ref: number, turn: Turn | undefined): Promise<Found | undefined> {
    const { vm } = this.ledger;
    const own = { uid: vm.uid, run: runOf(vm), ref };
    const firstId = turn && headerValue(turn.message.headers, HEADER.originalId);
    const isOfMessage =
      turn !== undefined && name.scope === 'vm' && name.key.startsWith(`${firstId ?? turn.cause.id}/`);
    // A call that is still open in the same run has never been answered, so it gets what it would have got.
    const isOwn = (claim: Claim | null | undefined): boolean =>
      claim?.uid === own.uid && claim.run === own.run && claim.ref === ref;
    const record = await this.#change(name, async (before) => {
      if (isOwn(before?.claim)) return undefined;
      // An id that is used again after its outcome has expired names another message.
      const isPast =
        isOfMessage &&
        firstId === undefined &&
        before &&
        turn.message.position.timeUs / 1000 - Date.parse(before.updatedAt) > KEPT_MS;
      if (isPast) return { state: 'unknown', claim: { ...own, found: 'new' } };
      if (before?.state === 'done') return undefined;
      if (before?.claim?.uid !== vm.uid && (await this.#claimant(before))) return undefined;
      return { state: 'unknown', claim: { ...own, found: before?.state ?? 'new' }, isOfMessage };
    });
    if (record?.state === 'done') return found(record);
    if (!record?.claim || !isOwn(record.claim)) return undefined;
    await this.ledger.assertOwner();
    await this.services.step('effect:claimed', this.ledger.name);
    return { state: record.claim.found, idempotencyKey: record.idempotencyKey };
  }

  /** The first result stands. */
  async finish({ result, ...name }: OperationOf<'effectDone'>): Promise<Found | undefined> {
    parse(EffectResult, result, `result of the effect ${quote(name.key)}, which has happened`, 'too_large');
    await this.#charge(name.key, largeBytes(result));
    const record = await this.#change(name, (before) =>
      before?.state === 'done' ? undefined : { state: 'done', claim: null, result },
    );
    return record && found(record);
  }

  async release({ undone, ...name }: OperationOf<'effectRelease'>): Promise<void> {
    const { vm } = this.ledger;
    await this.#change(name, (before) => {
      if (before?.claim?.uid !== vm.uid) return undefined;
      // A guest that went back to a snapshot cannot know what it did after that.
      return { state: undone && before.claim.run === runOf(vm) ? 'new' : 'unknown', claim: null };
    });
  }

  async settle({ key, scope = 'vm', done, result }: SettleEffect, cause: Cause): Promise<void> {
    const ledger = this.ledger;
    const record = await this.#change({ key, scope }, async (before) => {
      if (!before)
        throw new TorporError(
          'not_found',
          `${ledger.name} has no effect ${quote(key)} in the scope "${scope}". List them with "torpor effect ls".`,
        );
      if (before.state === 'done') {
        if (done && JSON.stringify(result) === JSON.stringify(before.result)) return undefined;
        throw new TorporError('conflict', `The effect ${quote(key)} is done, and its result stands.`);
      }
      if (!done && isAwake((await this.#claimant(before)) ?? null))
        throw new TorporError(
          'conflict',
          `${before.vm} is performing ${quote(key)} now. Cancel its message first, or wait.`,
        );
      await this.#charge(key, largeBytes(result));
      return { state: done ? 'done' : 'new', claim: null, result };
    });
    const events = [
      { kind: 'effect.settled', data: { uid: ledger.vm.uid, key, scope, done }, cause } as const,
    ];
    await ledger.commit(
      combine(succeeded(cause, { effect: Effect.omit({ result: true }).parse(record) }), { events }),
    );
  }

  /** The VM that may still be performing it. */
  async #claimant(effect: EffectRecord | undefined): Promise<VmData | undefined> {
    const record = effect?.claim && (await vmTable(this.services.bus).get(effect.vm))?.value;
    const vm = record ? liveVm(record) : undefined;
    const goesOn =
      vm && vm.uid === effect?.claim?.uid && runOf(vm) === effect.claim.run && vm.nextReason !== 'recover';
    return goesOn ? vm : undefined;
  }

  /** Gives the record as it then stands. */
  async #change(
    { key, scope }: EffectName,
    decide: (before: EffectRecord | undefined) => Update | undefined | Promise<Update | undefined>,
  ): Promise<EffectRecord | undefined> {
    const { vm, name } = this.ledger;
    const [table, idempotencyKey] = [
      effectTable(this.services.bus, vm, scope),
      idempotencyKeyOf(vm, scope, key),
    ];
    for (;;) {
      const before = await table.get(idempotencyKey);
      const update = await decide(before?.value);
      if (!update) return before?.value;
      if (!before) await this.#makeRoom(table, `${scope}/${vm.uid}`);
      const record: EffectRecord = {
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
      if ((await table.put(idempotencyKey, record, before?.revision ?? 0)) !== undefined) return record;
    }
  }

  async #makeRoom(table: Table<EffectRecord>, counter: string): Promise<void> {
    const count = this.#counts.get(counter) ?? (await table.names()).length;
    this.#counts.set(counter, Math.min(count + 1, LIMITS.effects));
    if (count < LIMITS.effects || (await this.#forgetOldest(table))) return;
    throw new TorporError(
      'queue_full',
      `The journal has ${LIMITS.effects} effects, which is the limit. Only those of messages are forgotten, after ${LIMITS.outcomeDays} days.`,
    );
  }

  /** The stream is shared, so one VM must not be able to fill it. */
  async #charge(key: string, bytes: number): Promise<void> {
    const ledger = this.ledger;
    if (bytes === 0) return;
    while ((ledger.vm.effectBytes ?? 0) + bytes > LIMITS.largeResultsBytes) {
      if (await this.#forgetOldest(effectTable(this.services.bus, ledger.vm, 'vm'))) continue;
      throw new TorporError(
        'too_large',
        `The effect ${quote(key)} has happened, but the journal has no room for another result over ${LIMITS.smallResultBytes} bytes. Return a reference instead.`,
      );
    }
    await ledger.commit({ vm: { effectBytes: (ledger.vm.effectBytes ?? 0) + bytes } });
  }

  /** False if none may be forgotten. */
  async #forgetOldest(table: Table<EffectRecord>): Promise<boolean> {
    const ledger = this.ledger;
    for await (const { value, revision } of table.entries()) {
      if (Date.now() - Date.parse(value.updatedAt) < KEPT_MS) break;
      if (value.state === 'unknown' || !value.isOfMessage) continue;
      await table.remove(revision);
      const bytes = largeBytes(value.result);
      if (bytes > 0)
        await ledger.commit({ vm: { effectBytes: Math.max(0, (ledger.vm.effectBytes ?? 0) - bytes) } });
      return true;
    }
    return false;
  }
}

function largeBytes(result: unknown): number {
  const bytes = Buffer.byteLength(JSON.stringify(result ?? null));
  return bytes > LIMITS.smallResultBytes ? bytes : 0;
}

function found({ state, idempotencyKey, result }: EffectRecord): Found {
  return { state, idempotencyKey, result };
}
