// Runs `vm.promote`, by which a parent continues from one of its forks. One write of the parent's record replaces its
// state. The command stays in the lane until the forks are deleted too. After a crash, `promotedBy` says that only
// those deletes are left.
import type { PromoteVm } from '../../../../../schemas/commands/vm/promote.js';
import { hasCode, TorporError } from '../../../../../schemas/errors.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import { isSamePosition, positionKey, START } from '../../../../../schemas/records/position.js';
import type { VmData } from '../../../../../schemas/records/vm.js';
import type { Bus } from '../../../../../src/bus/bus.js';
import { unknownVm } from '../../../../../src/bus/repositories/records/vms.js';
import { assertMayRestore } from '../../../../../src/lifecycle/admission/network-policy.js';
import { promotionApplied, promotionFinished } from '../../../../../src/lifecycle/transitions/replacement.js';
import { isUnchangedSince } from '../../../../../src/lifecycle/transitions/unchanged.js';
import { sha256 } from '../../../../snapshots/format/manifest.js';
import { deleteSnapshot, type DeletionBus } from '../../../cleanup/snapshot-deletion.js';
import { findSnapshot } from '../../../templates/origins.js';
import type { ActorServices } from '../../actor-services.js';
import type { ControlLane } from '../control-lane.js';
import type { VmMachine } from '../../machine/machine.js';
import type { Unplaced } from '../../machine/placement.js';
import type { OpenWork } from '../../open-work.js';
import { askOwner } from './ask-owner.js';
import type { Handler } from './handler.js';

/** How long the parent waits for the fork's snapshot. It does nothing else meanwhile. */
const SNAPSHOT_WAIT_MS = 240_000;
/** How long the parent waits for a fork's delete. A delete that takes longer stays queued. */
const DELETE_WAIT_MS = 30_000;
/** The fork's snapshot expires, in case it comes after the promotion has given up on it. */
const SNAPSHOT_TTL = '7d';

export interface PromoteDeps extends Pick<ActorServices, 'log' | 'record' | 'step' | 'stopping'> {
  bus: DeletionBus & Pick<Bus, 'commands' | 'results'>;
  machine: Pick<VmMachine, 'status' | 'placement' | 'replace'>;
  lane: Pick<ControlLane, 'queuedPromotions'>;
  openWork: Pick<OpenWork, 'exists'>;
}

interface Promotion {
  body: PromoteVm;
  cause: Cause;
  /** The name of the fork's snapshot, and the id of each command that is sent to a fork. */
  name: string;
}

export const promoteVm: Handler<'vm.promote', PromoteDeps> = async (deps, body, cause) => {
  const { bus, log, step, stopping, record } = deps;
  const name = `promote-${sha256(Buffer.from(record.vm.uid + positionKey(cause.position))).slice(0, 20)}`;
  const isApplied = (): boolean => isSamePosition(record.vm.promotedBy ?? START, cause.position);
  const deleteForkSnapshot = (): Promise<unknown> => deleteSnapshot(bus, name, cause).catch(ignoreNotFound);
  try {
    const noPlace = isApplied() ? undefined : await replaceByFork(deps, { body, cause, name });
    if (noPlace) return noPlace;
    await step('promote:recorded', record.name);
    if (!body.keep) await deleteForks(deps, { body, cause, name });
    await deleteForkSnapshot();
  } catch (error) {
    record.rethrowIfFatal(error);
    // The VM's next owner runs the command again.
    if (stopping.aborted) return undefined;
    if (!isApplied()) {
      await deleteForkSnapshot();
      throw error;
    }
    log.warn({ err: error, vm: record.name }, 'The fork was promoted, but not all that it left was deleted.');
  }
  await record.commit(promotionFinished(record.vm, cause));
  return undefined;
};

async function replaceByFork(deps: PromoteDeps, request: Promotion): Promise<Unplaced | undefined> {
  const { body, cause, name } = request;
  const { bus, record, machine } = deps;
  const fork = await findFork(deps, body);
  // A wait for room comes first, or the fork's snapshot would lack what it did during that wait.
  const noRoom = await machine.placement.secureForReplacement(fork, undefined, machine.status === 'up');
  if (noRoom) return noRoom;
  const options = { ...cause, id: name, timeoutMs: SNAPSHOT_WAIT_MS };
  await askOwner(deps, 'snapshot.take', { vm: body.fork, snapshot: name, ttl: SNAPSHOT_TTL }, options);
  const origin = await findSnapshot(bus, name, cause);
  // The fork's name may have passed to another VM meanwhile.
  if (origin.parent?.uid !== fork.uid) throw unknownVm(body.fork);
  if (body.caller !== undefined) assertMayRestore(record.vm, origin, body.caller);
  const noPlace = await machine.placement.secureForReplacement(
    origin,
    origin.digest,
    machine.status === 'up',
  );
  if (noPlace) return noPlace;
  const promotion = { fork: { vm: body.fork, uid: fork.uid }, isForced: body.force === true };
  const rollback = { origin, inbox: record.value.answered, reason: 'rollback', cause, promotion } as const;
  await machine.replace(rollback, () => promotionApplied(cause));
  return undefined;
}

/** Refuses a fork that cannot be promoted. */
async function findFork({ bus, record, openWork }: PromoteDeps, body: PromoteVm): Promise<VmData> {
  const { vm: parent, fork: name, force } = body;
  const { vm } = record;
  const fork = await bus.vms.find(name);
  if (!fork) throw unknownVm(name);
  if (fork.parent?.uid !== vm.uid)
    throw new TorporError(
      'invalid_request',
      `${name} is not a fork of ${parent}. List its forks with "torpor vm tree ${parent}".`,
    );
  const isOutdated = !force && (!isUnchangedSince(vm, fork.parent.digest) || openWork.exists);
  if (fork.state === 'deleted' && !isOutdated) throw unknownVm(name);
  if (fork.state === 'deleted')
    throw new TorporError(
      'conflict',
      `${parent} has changed since ${name} was forked, and ${name} has been deleted with its work, as it is when a sibling is promoted. To merge or force several forks, promote the first with "keep".`,
    );
  if (isOutdated)
    throw new TorporError(
      'conflict',
      `${parent} has changed since ${name} was forked, or was at work then, and a promotion would undo that. Keep both with "torpor vm merge ${name} FOLDER", or promote with "force", which keeps the parent's state as a snapshot.`,
    );
  return fork;
}

/** Deletes the promoted fork and its siblings. A sibling whose own promotion is queued stays, to be merged or forced. */
async function deleteForks(deps: PromoteDeps, { body, cause, name }: Promotion): Promise<void> {
  const { bus, record, lane } = deps;
  const winner = body.fork;
  const { parent } = (await bus.vms.find(winner)) ?? {};
  const siblings: string[] = [];
  for await (const [, fork] of bus.forks.list(record.vm, 'children')) {
    const isSibling = fork.parent.snapshot === parent?.snapshot && fork.parent.digest === parent.digest;
    if (isSibling && fork.state !== 'deleted') siblings.push(fork.name);
  }
  const queuedForPromotion = await lane.queuedPromotions();
  const unwanted = siblings.filter((vm) => vm === winner || !queuedForPromotion.has(vm));
  const options = { ...cause, id: `${name}-end`, timeoutMs: DELETE_WAIT_MS };
  await Promise.all(unwanted.map((vm) => askOwner(deps, 'vm.delete', { vm }, options).catch(ignoreNotFound)));
}

function ignoreNotFound(error: unknown): void {
  if (!hasCode(error, 'not_found')) throw error;
}
