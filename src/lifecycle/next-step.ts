import type { VmCommand } from '../../schemas/commands/table.js';
import { durationMs } from '../../schemas/values/duration.js';
import { LIMITS } from '../../schemas/limits.js';
import { orderOf } from '../../schemas/records/position.js';
import type { VmData, VmRecord } from '../../schemas/records/vm.js';
import { liveVm } from './transitions/change.js';
import { keepaliveMs } from './keepalive.js';
import { checkpointMs } from './history/kept-snapshots.js';

/** An inbox is trimmed only behind a stored snapshot, so a busy VM needs one long before its inbox is full. */
const CHECKPOINT_MESSAGES = LIMITS.inboxMessages / 10;

/** A change is to be in the store within 10 s. The guest's report, the capture and the upload take the rest. */
const QUIET_MS = 3000;

/** A command that waits for a replay holds up those behind it, so it is refused when one message takes this long. */
const REPLAY_WAIT_MS = 30_000;

/** What an owner knows besides the record. Times are on one monotonic clock. */
export interface Facts {
  nowMs: number;
  command: VmCommand['subject'] | undefined;
  /** The first message that is not done with was answered before the VM was lost. */
  replaying: boolean;
  /** The sequence of the first message that is not done with. A sleeping VM has none while that is parked. */
  messageSeq: number | undefined;
  /** `lost`: the record says that it runs, and it does not. */
  machine: 'none' | 'up' | 'lost';
  /** `parked`: it waits for a signal. `answered`: its reply is kept back until a snapshot has it. */
  turn: 'none' | 'working' | 'parked' | 'answered';
  /** A hold is live, or an effect is being performed. */
  held: boolean;
  sleepAsked: boolean;
  /** When the agent last finished something, or was restored. */
  activeAtMs: number;
  /** The work that the local snapshot lacks. */
  unsaved: { sinceMs: number; messages: number } | undefined;
  /** When the VM last changed, unless the local snapshot has that. */
  changedAtMs: number | undefined;
  /** No quiet checkpoint is taken before this, so that a VM whose captures are slow still runs most of the time. */
  restedAtMs: number;
  /** Before these, a failed restore or capture is not tried again unasked. Zero if none failed. */
  restoreAtMs: number;
  captureAtMs: number;
  /** Of uploading the local snapshot and trimming the inbox behind it. */
  storing: 'done' | 'working' | 'failing';
  /** The host is stopping. Work in progress has until then. */
  drainByMs: number | undefined;
  /** It is exiting, even if a VM cannot be captured or stored. */
  mayLeave: boolean;
  /** Another VM needs its memory. */
  squeezed: boolean;
  /** It has been idle for its `ttl`, and has no timer and no parked message. */
  expired: boolean;
  /** The time that its `deleteAfter` named has come. */
  overdue: boolean;
}

export type Step =
  | {
      do:
        | 'recover'
        | 'command'
        | 'message'
        | 'wake'
        | 'checkpoint'
        | 'quietCheckpoint'
        | 'expire'
        | 'release'
        | 'handOver'
        | 'leave';
    }
  | { do: 'evict'; reason: 'command' | 'idle' | 'agent' | 'pressure' | 'shutdown' }
  | { do: 'wait'; untilMs: number };

const wait = (...timesMs: number[]): Step => ({ do: 'wait', untilMs: Math.min(...timesMs) });

/** The one thing that a VM's owner should do next. */
export function nextStep(record: VmRecord, facts: Facts): Step {
  const vm = liveVm(record);
  if (facts.machine === 'lost') return { do: 'recover' };
  if (facts.drainByMs !== undefined) return whileDraining(vm, facts, facts.drainByMs);
  const commandAtMs =
    facts.command === undefined ? Infinity : awaitsReplay(facts) ? facts.activeAtMs + REPLAY_WAIT_MS : 0;
  if (facts.nowMs >= commandAtMs) return { do: 'command' };
  if (facts.overdue) return { do: facts.command === undefined ? 'expire' : 'command' };
  if (vm && facts.machine === 'up') return whileRunning(vm, facts, commandAtMs);

  const hasMessage = facts.messageSeq !== undefined;
  if (vm && (hasMessage || wantsToRun(vm))) {
    if (facts.nowMs < facts.restoreAtMs) return wait(facts.restoreAtMs);
    return { do: hasMessage ? 'message' : 'wake' };
  }
  if (hasMessage) return { do: 'message' };
  if (facts.expired) return { do: 'expire' };
  return facts.storing === 'done' ? { do: 'release' } : wait(Infinity);
}

/** These commands would see a VM that lacks what it has already answered. */
function awaitsReplay({ replaying, machine, command }: Facts): boolean {
  return (
    replaying &&
    machine === 'up' &&
    (command === 'vm.exec' || command === 'vm.process' || command === 'snapshot.take')
  );
}

function wantsToRun(vm: VmData): boolean {
  return vm.state === 'starting' || vm.pending.length > 0 || vm.isWakeOwed === true;
}

/** Since when it could have been evicted for another VM. One that is never to sleep is not. */
export function idleSinceMs(vm: VmData, facts: Facts): number | undefined {
  const isIdle =
    facts.machine === 'up' &&
    isQuiescent(vm, facts) &&
    (facts.turn === 'parked' || facts.messageSeq === undefined);
  return isIdle && facts.captureAtMs <= facts.nowMs && vm.options.keepalive !== 'never'
    ? facts.activeAtMs
    : undefined;
}

function isQuiescent(vm: VmData, facts: Facts): boolean {
  const isWorking = facts.held || facts.turn === 'working' || facts.turn === 'answered';
  return !isWorking && !vm.pending.some((pending) => pending.kind === 'exec');
}

function whileRunning(vm: VmData, facts: Facts, commandAtMs: number): Step {
  const { nowMs, turn, sleepAsked } = facts;
  // No message can get past one that is parked.
  const messageSeq = turn === 'parked' ? undefined : facts.messageSeq;
  const quiescent = isQuiescent(vm, facts);
  // An evict waits for the messages that were sent before it, and goes ahead of later ones.
  const evict = vm.pending.find((pending) => pending.kind === 'evict');
  if (evict && quiescent && (messageSeq ?? Infinity) > orderOf(evict.cause))
    return { do: 'evict', reason: 'command' };

  const checkpointAtMs = Math.max(checkpointDueMs(vm, facts), facts.captureAtMs);
  const idle = quiescent && messageSeq === undefined;
  const idleAtMs = idle
    ? Math.max(
        facts.activeAtMs +
          (sleepAsked ? 0 : Math.min(keepaliveMs(vm), durationMs(vm.options.ttl ?? 'never'))),
        facts.captureAtMs,
      )
    : Infinity;

  if (nowMs >= idleAtMs) return { do: 'evict', reason: sleepAsked ? 'agent' : 'idle' };
  if (idle && facts.squeezed) return { do: 'evict', reason: 'pressure' };
  if (nowMs >= checkpointAtMs) return { do: 'checkpoint' };
  if (messageSeq !== undefined && turn === 'none') return { do: 'message' };
  const quietAtMs = quietCheckpointDueMs(vm, facts);
  if (nowMs >= quietAtMs) return { do: 'quietCheckpoint' };
  return wait(idleAtMs, checkpointAtMs, quietAtMs, commandAtMs);
}

/** An open terminal or a hold does not put it off, as either can last for hours in which nothing changes. */
function quietCheckpointDueMs({ options }: VmData, facts: Facts): number {
  const { changedAtMs, turn, restedAtMs, captureAtMs } = facts;
  if (changedAtMs === undefined || turn === 'working' || options.checkpoint === 'never') return Infinity;
  return Math.max(changedAtMs + QUIET_MS, restedAtMs, captureAtMs);
}

function checkpointDueMs({ options }: VmData, { turn, unsaved }: Facts): number {
  if (turn === 'answered') return 0;
  if (!unsaved) return Infinity;
  if (unsaved.messages >= CHECKPOINT_MESSAGES) return 0;
  return unsaved.sinceMs + checkpointMs(options);
}

/** Nothing new starts. A VM that still has work is left for any host to take up. */
function whileDraining(vm: VmData | undefined, facts: Facts, byMs: number): Step {
  if (vm && facts.machine === 'up') {
    // One that cannot be captured runs on, to be adopted.
    if (facts.captureAtMs > 0 && facts.mayLeave) return { do: 'leave' };
    if (facts.nowMs < facts.captureAtMs) return wait(facts.captureAtMs);
    if (facts.command === 'vm.cancel' || facts.command === 'vm.delete') return { do: 'command' };
    if (facts.turn === 'answered') return { do: 'checkpoint' };
    return isQuiescent(vm, facts) || facts.nowMs >= byMs ? { do: 'evict', reason: 'shutdown' } : wait(byMs);
  }
  if (facts.storing !== 'done')
    return facts.storing === 'failing' && facts.mayLeave ? { do: 'leave' } : wait(Infinity);
  const hasWork =
    facts.command !== undefined || facts.messageSeq !== undefined || (vm !== undefined && wantsToRun(vm));
  return { do: hasWork ? 'handOver' : 'release' };
}
