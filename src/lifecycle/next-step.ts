import { COMMANDS, type VmCommand } from '../../schemas/commands/table.js';
import { LIMITS } from '../../schemas/limits.js';
import { orderOf } from '../../schemas/records/position.js';
import type { VmData, VmRecord } from '../../schemas/records/vm.js';
import { durationMs } from '../../schemas/values/duration.js';
import { checkpointMs } from './history/kept-snapshots.js';
import { liveVm } from './transitions/change.js';
import { keepaliveMs } from './keepalive.js';

/** An inbox is trimmed only behind a stored snapshot, so a busy VM needs one long before its inbox is full. */
const CHECKPOINT_MESSAGES = LIMITS.inboxMessages / 10;

/**
 * A quiet checkpoint comes this long after the VM's last change. It is due within 2 s, and the guest's report of a
 * write and the capture take the rest. The guest looks for writes twice in this time, so a steady writer is never quiet.
 */
const QUIET_MS = 1000;

/** A command that waits for a replay holds up those behind it, so it is refused when one message takes this long. */
export const REPLAY_WAIT_MS = 30_000;

/** What a VM's owner observes besides the record. Times are on one monotonic clock. */
export interface Observations {
  nowMs: number;
  /** The subject of the first queued command. */
  command: VmCommand['subject'] | undefined;
  /** The next message was answered before the VM was lost. */
  replaying: boolean;
  /** The sequence of the next message. It is undefined for a sleeping VM whose next message is parked. */
  messageSeq: number | undefined;
  /** `lost`: the record says that a machine runs, and none does. */
  machine: 'none' | 'up' | 'lost';
  /** `parked`: the message in progress waits for a signal. `answered`: its reply is kept back until a snapshot has it. */
  turn: 'none' | 'working' | 'parked' | 'answered';
  /** A hold of the agent or of a tunnel is live, or an effect is being performed. */
  held: boolean;
  /** A tunnel's client waits for the VM to be awake. */
  isTunnelWaiting: boolean;
  sleepAsked: boolean;
  /** When the agent last finished something, or was restored. */
  activeAtMs: number;
  /** When the VM was last found to compute in the background, and until when it is being watched for that. */
  computing?: { foundAtMs: number; watchedUntilMs: number };
  /** The work that the local snapshot lacks. */
  unsaved: { sinceMs: number; messages: number } | undefined;
  /** When the VM last changed, unless the local snapshot has that. */
  changedAtMs: number | undefined;
  /** No quiet checkpoint is taken before this, so that a VM whose captures are slow still runs most of the time. */
  quietCheckpointAtMs: number;
  /** When a failed restore, or a failed capture, may be tried again without a command. Zero if none failed. */
  restoreAtMs: number;
  captureAtMs: number;
  /** The state of uploading the local snapshot and those of forks, and of trimming the inbox behind it. */
  upload: 'done' | 'working' | 'failing';
  /** A `vm.fork` has yet to end. */
  isForking: boolean;
  /** Set when the host is stopping: the deadline for work in progress. */
  drainByMs: number | undefined;
  /** The host is exiting, even if a VM cannot be captured or stored. */
  isExiting: boolean;
  /** Another VM needs this VM's memory. */
  mustEvict: boolean;
  /** The VM has been idle for its `ttl`, and has no timer and no parked message. */
  expired: boolean;
  /** The deadline that `deleteAfter` set has come. */
  overdue: boolean;
}

export type Step =
  | {
      do:
        | 'recover'
        | 'command'
        | 'message'
        | 'wake'
        | 'wakeForTunnel'
        | 'checkpoint'
        | 'quietCheckpoint'
        | 'expire';
    }
  /** `release`: the VM sleeps, unowned. `handOver`: any host is to take it up now. `leave`: exit, still its owner. */
  | { do: 'release' | 'handOver' | 'leave' }
  | { do: 'evict'; reason: 'command' | 'idle' | 'agent' | 'pressure' | 'shutdown' }
  | { do: 'wait'; untilMs: number };

const wait = (...timesMs: number[]): Step => ({ do: 'wait', untilMs: Math.min(...timesMs) });

/** The one thing that a VM's owner should do next. */
export function nextStep(record: VmRecord, observed: Observations): Step {
  const vm = liveVm(record);
  if (observed.machine === 'lost') return { do: 'recover' };
  if (observed.drainByMs !== undefined) return whileDraining(vm, observed, observed.drainByMs);
  if (observed.nowMs >= commandDueMs(observed)) return { do: 'command' };
  if (observed.overdue) return { do: observed.command === undefined ? 'expire' : 'command' };
  if (vm && observed.machine === 'up') return whileRunning(vm, observed);
  // Like a command, this does not wait out the pause after a failed restore, as its client is to hear the error.
  if (vm && observed.isTunnelWaiting) return { do: 'wakeForTunnel' };

  const hasMessage = observed.messageSeq !== undefined;
  if (vm && (hasMessage || wantsToRun(vm))) {
    if (observed.nowMs < observed.restoreAtMs) return wait(observed.restoreAtMs);
    return { do: hasMessage ? 'message' : 'wake' };
  }
  if (hasMessage) return { do: 'message' };
  if (observed.expired) return { do: 'expire' };
  return observed.upload === 'done' && !observed.isForking ? { do: 'release' } : wait(Infinity);
}

/** When the first command may run. Some wait for a replay, as they must see all that the VM has answered. */
function commandDueMs({ command, replaying, machine, activeAtMs }: Observations): number {
  if (command === undefined) return Infinity;
  return replaying && machine === 'up' && COMMANDS[command].waitsForReplay ? activeAtMs + REPLAY_WAIT_MS : 0;
}

function wantsToRun(vm: VmData): boolean {
  return vm.state === 'starting' || vm.pending.length > 0 || vm.isWakeOwed === true;
}

/** Since when the VM could have been evicted for another. Undefined if it is busy, or is never to sleep. */
export function idleSinceMs(vm: VmData, observed: Observations): number | undefined {
  const { machine, turn, messageSeq, captureAtMs, nowMs, activeAtMs, computing } = observed;
  const isIdle =
    machine === 'up' && isQuiescent(vm, observed) && (turn === 'parked' || messageSeq === undefined);
  if (!isIdle || captureAtMs > nowMs || vm.options.keepalive === 'never') return undefined;
  // A VM that computes gives way to one that has a message, but only after those that have been idle for longer.
  return Math.max(activeAtMs, computing?.foundAtMs ?? -Infinity);
}

/** Computing in the background keeps a VM awake no longer than this. */
export function computingEndsAtMs({ options }: VmData, activeAtMs: number): number {
  return activeAtMs + durationMs(options.timeout);
}

/** When a VM that has no work goes to sleep. */
function sleepDueMs(vm: VmData, { sleepAsked, activeAtMs, computing }: Observations): number {
  if (sleepAsked) return activeAtMs;
  const awakeMs = Math.min(keepaliveMs(vm), durationMs(vm.options.ttl ?? 'never'));
  const { foundAtMs = -Infinity, watchedUntilMs = 0 } = computing ?? {};
  const putOffToMs = Math.max(Math.max(foundAtMs, activeAtMs) + awakeMs, watchedUntilMs);
  return Math.max(activeAtMs + awakeMs, Math.min(putOffToMs, computingEndsAtMs(vm, activeAtMs)));
}

function isQuiescent(vm: VmData, observed: Observations): boolean {
  const isWorking = observed.held || observed.turn === 'working' || observed.turn === 'answered';
  return !isWorking && !vm.pending.some((pending) => pending.kind === 'exec');
}

function whileRunning(vm: VmData, observed: Observations): Step {
  const { nowMs, turn, sleepAsked } = observed;
  // No message can get past one that is parked.
  const messageSeq = turn === 'parked' ? undefined : observed.messageSeq;
  const quiescent = isQuiescent(vm, observed);
  // An evict waits for the messages that were sent before it, and goes ahead of later ones.
  const evict = vm.pending.find((pending) => pending.kind === 'evict');
  if (evict && quiescent && (messageSeq ?? Infinity) > orderOf(evict.cause))
    return { do: 'evict', reason: 'command' };

  const checkpointAtMs = Math.max(checkpointDueMs(vm, observed), observed.captureAtMs);
  const idle = quiescent && messageSeq === undefined;
  const idleAtMs = idle ? Math.max(sleepDueMs(vm, observed), observed.captureAtMs) : Infinity;

  if (nowMs >= idleAtMs) return { do: 'evict', reason: sleepAsked ? 'agent' : 'idle' };
  if (idle && observed.mustEvict) return { do: 'evict', reason: 'pressure' };
  if (nowMs >= checkpointAtMs) return { do: 'checkpoint' };
  if (messageSeq !== undefined && turn === 'none') return { do: 'message' };
  const quietAtMs = quietCheckpointDueMs(vm, observed);
  if (nowMs >= quietAtMs) return { do: 'quietCheckpoint' };
  return wait(idleAtMs, checkpointAtMs, quietAtMs, commandDueMs(observed));
}

/** An open terminal or a hold does not put off a quiet checkpoint, as either can last for hours in which nothing changes. */
function quietCheckpointDueMs({ options }: VmData, observed: Observations): number {
  const { changedAtMs, turn, quietCheckpointAtMs, captureAtMs } = observed;
  if (changedAtMs === undefined || turn === 'working' || options.checkpoint === 'never') return Infinity;
  return Math.max(changedAtMs + QUIET_MS, quietCheckpointAtMs, captureAtMs);
}

function checkpointDueMs({ options }: VmData, { turn, unsaved }: Observations): number {
  if (turn === 'answered') return 0;
  if (!unsaved) return Infinity;
  if (unsaved.messages >= CHECKPOINT_MESSAGES) return 0;
  return unsaved.sinceMs + checkpointMs(options);
}

/** While the host stops, nothing new starts. A VM that still has work is left for any host to take up. */
function whileDraining(vm: VmData | undefined, observed: Observations, byMs: number): Step {
  const { nowMs, command, captureAtMs, upload, isExiting } = observed;
  if (vm && observed.machine === 'up') {
    // A VM that cannot be captured runs on, for the next worker to adopt.
    if (captureAtMs > 0 && isExiting) return { do: 'leave' };
    if (nowMs < captureAtMs) return wait(captureAtMs);
    if (command === 'vm.cancel' || command === 'vm.delete') return { do: 'command' };
    if (observed.turn === 'answered') return { do: 'checkpoint' };
    return isQuiescent(vm, observed) || nowMs >= byMs ? { do: 'evict', reason: 'shutdown' } : wait(byMs);
  }
  if (upload !== 'done') return upload === 'failing' && isExiting ? { do: 'leave' } : wait(Infinity);
  const hasWork =
    command !== undefined ||
    observed.messageSeq !== undefined ||
    observed.isForking ||
    (vm && wantsToRun(vm));
  return { do: hasWork ? 'handOver' : 'release' };
}
