// A parent continues from one of its forks. One write of the parent's record replaces its state. The command stays in
// the lane until the forks are deleted too, and `promotedBy` tells a run after a crash that only this is left.
import { z } from 'zod';
import { PromoteVm } from '../../../../schemas/commands/table.js';
import { hasCode, TorporError } from '../../../../schemas/errors.js';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import { isSamePosition, positionKey, START } from '../../../../schemas/records/position.js';
import { type Cause, StoredControlEntry, type VmData } from '../../../../schemas/records/vm.js';
import { eachFork } from '../../../../src/bus/repositories/forks.js';
import { eachMessage } from '../../../../src/bus/storage/messages.js';
import { unknownVm } from '../../../../src/bus/status.js';
import { lastSeqOf, STREAM } from '../../../../src/bus/streams/definitions.js';
import { subjects } from '../../../../src/bus/streams/subjects.js';
import { vmTable } from '../../../../src/bus/storage/table.js';
import { assertMayRestore } from '../../../../src/lifecycle/admission/network-policy.js';
import { grownFor } from '../../../../src/lifecycle/transitions/replacement.js';
import { succeeded } from '../../../../src/lifecycle/transitions/requests.js';
import { isUnchangedSince } from '../../../../src/lifecycle/history/unchanged.js';
import { sha256 } from '../../../snapshots/format/manifest.js';
import { findSnapshot } from '../../templates/origins.js';
import type { Services } from '../../services.js';
import { deleteSnapshot } from '../../cleanup/snapshot-deletion.js';
import { askOwner } from './ask-owner.js';
import { hasOpenWork } from '../open-work.js';
import type { Parts } from '../parts.js';

/** The parent does nothing else meanwhile. */
const SNAPSHOT_WAIT_MS = 240_000;
/** A delete that takes longer stays queued. */
const DELETE_WAIT_MS = 30_000;
/** In case the fork's snapshot comes after the promotion has given up on it. */
const SNAPSHOT_TTL = '7d';

const Nothing = z.object({});

export async function promote(
  services: Services,
  parts: Parts,
  body: PromoteVm,
  cause: Cause,
): Promise<void> {
  const { bus, log, stopping } = services;
  const { ledger } = parts;
  // It names the fork's snapshot, and is the id of each command that is sent to a fork.
  const name = `promote-${sha256(Buffer.from(ledger.vm.uid + positionKey(cause.position))).slice(0, 20)}`;
  const isApplied = (): boolean => isSamePosition(ledger.vm.promotedBy ?? START, cause.position);
  const forgetSnapshot = (): Promise<unknown> =>
    deleteSnapshot(bus, name, cause).catch((error: unknown) => {
      if (!hasCode(error, 'not_found')) throw error;
    });
  try {
    if (!isApplied()) await replaceByFork(services, parts, body, { cause, name });
    await services.step('promote:recorded', ledger.name);
    if (!body.keep) await deleteForks(services, parts, body.fork, { cause, name });
    await forgetSnapshot();
  } catch (error) {
    ledger.rethrowIfFatal(error);
    // The VM's next owner runs the command again.
    if (stopping.aborted) return;
    if (!isApplied()) {
      await forgetSnapshot();
      throw error;
    }
    log.warn({ err: error, vm: ledger.name }, 'The fork was promoted, but not all that it left was deleted.');
  }
  const [kept] = ledger.vm.kept ?? [];
  await ledger.commit({
    ...succeeded(cause, { replaced: kept?.name, replacedError: kept?.error }),
    vm: { promotedBy: undefined },
  });
}

interface Promotion {
  cause: Cause;
  name: string;
}

async function replaceByFork(
  services: Services,
  parts: Parts,
  body: PromoteVm,
  { cause, name }: Promotion,
): Promise<void> {
  const { ledger, compute, placement } = parts;
  const fork = await findFork(services, parts, body);
  // A wait for room comes first, or the fork's snapshot would lack what it did during that wait.
  await placement.secureInstead(grownFor(ledger.vm.options, fork), undefined, compute.status === 'up');
  await askOwner(services, {
    ...{ subject: 'snapshot.take', body: { vm: body.fork, snapshot: name, ttl: SNAPSHOT_TTL } },
    ...{ id: name, traceparent: cause.traceparent, result: Nothing, timeoutMs: SNAPSHOT_WAIT_MS },
  });
  const origin = await findSnapshot(services.bus, name, cause);
  // The name may have passed to another VM meanwhile.
  if (origin.parent?.uid !== fork.uid) throw unknownVm(body.fork);
  if (body.caller !== undefined) assertMayRestore(ledger.vm, origin, body.caller);
  await placement.secureInstead(grownFor(ledger.vm.options, origin), origin.digest, compute.status === 'up');
  const promotion = { fork: { vm: body.fork, uid: fork.uid }, isForced: body.force === true };
  await compute.replace(
    { origin, inbox: ledger.record.answered, reason: 'rollback', isRecovery: false, cause, promotion },
    { vm: { promotedBy: cause.position } },
  );
}

/** Refuses a fork that cannot be promoted. */
async function findFork(
  { bus }: Services,
  parts: Parts,
  { vm: parent, fork: name, force }: PromoteVm,
): Promise<VmData> {
  const { vm } = parts.ledger;
  const fork = (await vmTable(bus).get(name))?.value.vm;
  if (!fork) throw unknownVm(name);
  if (fork.parent?.uid !== vm.uid)
    throw new TorporError(
      'invalid_request',
      `${name} is not a fork of ${parent}. List its forks with "torpor vm tree ${parent}".`,
    );
  const isOutdated = !force && (!isUnchangedSince(vm, fork.parent.digest) || hasOpenWork(parts));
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

/** The promoted fork, and the others of its snapshot. One whose own promotion is queued stays, to be merged or forced. */
async function deleteForks(
  services: Services,
  parts: Parts,
  winner: string,
  { cause, name }: Promotion,
): Promise<void> {
  const { bus } = services;
  const { parent } = (await vmTable(bus).get(winner))?.value.vm ?? {};
  const siblings: string[] = [];
  for await (const [, fork] of eachFork(bus, parts.ledger.vm, 'children', 0)) {
    const isSibling = fork.parent.snapshot === parent?.snapshot && fork.parent.digest === parent.digest;
    if (isSibling && fork.state !== 'deleted') siblings.push(fork.name);
  }
  const rivals = await queuedPromotions(services, parts);
  const deletes = siblings
    .filter((vm) => vm === winner || !rivals.has(vm))
    .map((vm) =>
      askOwner(services, {
        ...{ subject: 'vm.delete', body: { vm }, id: `${name}-end`, traceparent: cause.traceparent },
        ...{ result: Nothing, timeoutMs: DELETE_WAIT_MS },
      }).catch((error: unknown) => {
        if (!hasCode(error, 'not_found')) throw error;
      }),
    );
  await Promise.all(deletes);
}

/** The forks that a `vm.promote` names, of all the commands that the bus has for this VM now. */
async function queuedPromotions({ bus, intake }: Services, { ledger }: Parts): Promise<Set<string>> {
  await intake.takeEarlier(ledger.name, (await lastSeqOf(bus, STREAM.inbox)) + 1);
  const forks = new Set<string>();
  for await (const { data } of eachMessage(bus, STREAM.control, subjects.control(ledger.name))) {
    const { subject, body } = parseStored(StoredControlEntry, data, 'control entry').command;
    const fork = subject === 'vm.promote' ? PromoteVm.safeParse(body).data?.fork : undefined;
    if (fork !== undefined) forks.add(fork);
  }
  return forks;
}
