// Prepares a promotion, a rollback, a boot or an upgrade. The VM's state is kept as a snapshot, and the new machine is
// ready before the old one goes, so a failure leaves the VM as it was.
import type { Replaced } from '../../../../schemas/commands/results.js';
import { type ErrorBody, TorporError, toTorporError } from '../../../../schemas/errors.js';
import type { EventData } from '../../../../schemas/events/events.js';
import type { EventCause } from '../../../../schemas/records/cause.js';
import { isAfter, type Position } from '../../../../schemas/records/position.js';
import type { TunnelEndReason } from '../../../../schemas/values/tunnels.js';
import type { Kept } from '../../../../schemas/values/views.js';
import type { OwnOrigin } from '../../../../src/lifecycle/history/pasts.js';
import type { Observations } from '../../../../src/lifecycle/next-step.js';
import { type Change, combine } from '../../../../src/lifecycle/transitions/change.js';
import { execsInterrupted } from '../../../../src/lifecycle/transitions/commands.js';
import { replaced, replacedBy } from '../../../../src/lifecycle/transitions/replacement.js';
import type { OwnedRecord } from '../owned-record.js';
import type { Capturer } from './capturer.js';
import { type StartDeps, type Started, startGuest } from './start.js';
import type { Uploader } from './uploader.js';

/** The VM continues from `origin`, with the messages after `inbox`. */
export interface Replacement {
  origin: OwnOrigin;
  inbox: Position;
  reason: 'rollback' | 'boot' | 'upgrade';
  /** The replacement stands in for a recovery, and reports the execs that were lost. */
  isRecovery?: boolean;
  cause: EventCause | undefined;
  /** Set for a promotion, which the guest and the event know as a rollback. */
  promotion?: { fork: EventData<'vm.restored'>['promoted']; isForced: boolean };
}

/** Continues the VM from another snapshot. `alsoCommit` is told which snapshot keeps the state from before. */
export type Replace = (replacement: Replacement, alsoCommit?: (kept: Replaced) => Change) => Promise<void>;

export interface EndableTunnels {
  endAll(reason: TunnelEndReason): Change;
}

interface OldMachine {
  status: Observations['machine'];
  capturer: Pick<Capturer, 'refreshLocal'>;
  uploader: Pick<Uploader, 'storeNow'>;
}

/** Gives the new machine, with its agent still frozen, and the change that makes it the VM's. */
export async function startReplacement(
  deps: StartDeps & { tunnels: () => EndableTunnels },
  machine: OldMachine,
  replacement: Replacement,
): Promise<{ started: Started; change: Change; kept: Replaced }> {
  const { origin, inbox, reason, isRecovery = false, cause, promotion } = replacement;
  const snapshot = await storeOldState(deps.record, machine, replacement);
  const { vm } = deps.record;
  const how = reason === 'boot' ? 'rebooted' : promotion ? 'replaced by its fork' : 'rolled back';
  const interrupted = execsInterrupted(vm, `The VM was ${how} while the command ran.`);
  const next = replacedBy(vm, origin, { inbox, kept: snapshot, isRecovery });
  const started = await startGuest(deps, { vm: next, reason, cause }).catch(async (error: unknown) => {
    throw await deps.machines.explain(error);
  });
  const kept = { replaced: snapshot.name, replacedError: snapshot.error };
  const ended = combine(interrupted, deps.tunnels().endAll(promotion ? 'promotion' : reason));
  const change = replaced(next, ended, { ...started.restore, ...kept, promoted: promotion?.fork });
  return { started, change, kept };
}

/** Makes the VM's stored snapshot as recent as it can, and describes that snapshot. */
async function storeOldState(
  record: OwnedRecord,
  machine: OldMachine,
  replacement: Replacement,
): Promise<Kept> {
  const { cause, promotion } = replacement;
  const reason = promotion ? 'promotion' : replacement.reason;
  let failure: ErrorBody | undefined;
  const onFailure = (error: unknown): void => {
    record.rethrowIfFatal(error);
    // Any other replacement goes ahead, as a rollback or a boot is the way out for a VM that cannot be captured.
    if (reason === 'upgrade' || promotion?.isForced === false) throw error;
    failure ??= toTorporError(error).toJSON();
  };
  if (machine.status !== 'none')
    await machine.capturer.refreshLocal(cause, { isToBeReplaced: true }).catch(onFailure);
  await machine.uploader.storeNow().catch(onFailure);
  const { stored, template } = record.vm;
  const { digest, takenAt } = stored;
  const name = `replaced-${digest.slice(0, 12)}`;
  const error = failure ?? whyIncomplete(record, reason);
  return { name, digest, reason, template, takenAt, replacedAt: new Date().toISOString(), error };
}

function whyIncomplete({ vm, value }: OwnedRecord, reason: Kept['reason']): ErrorBody | undefined {
  if (vm.crashedDisk && reason !== 'boot') {
    const message =
      "The VM's guest had crashed, so this lacks the files that it wrote after its last snapshot.";
    return new TorporError('machine_failed', message).toJSON();
  }
  if (vm.state === 'failed' && vm.error) return vm.error;
  if (!isAfter(value.answered, value.inbox)) return undefined;
  const message = "The VM's machine had been lost, and it had not replayed its messages yet.";
  return new TorporError('machine_failed', message).toJSON();
}
