// The small records that the bus keeps for an agent outside its snapshots, and stored wake-ups. All are stored formats.
import { z } from 'zod';
import { Effect } from '../values/effects.js';
import { Key, Name } from '../values/names.js';
import { Position } from './position.js';
import { Timer } from '../values/timers.js';

const format = z.literal(1);

/**
 * Who is performing an effect: the guest's request number `ref`, in the VM `uid`, while its record had this `run`.
 * `found` is the state that the effect had before the claim, which is what the agent is told.
 */
const Claim = z.object({ uid: z.string(), run: z.int(), ref: z.int(), found: z.enum(['new', 'unknown']) });
export type Claim = z.infer<typeof Claim>;

export const EffectRecord = Effect.extend({
  format,
  claim: Claim.nullable(),
  /** The effect's key starts with a message's id, so the effect can be forgotten when that id expires. */
  isOfMessage: z.boolean().optional(),
});
export type EffectRecord = z.infer<typeof EffectRecord>;

const TimerEntry = Timer.extend({
  /** Names the call that set the timer, so that a repeat of that call changes nothing. */
  origin: z.string(),
  /** How many times the timer has come due. The count is part of the id of each message that it sends. */
  fired: z.int(),
  /** The inbox sequence of the message that the timer last sent. */
  lastSeq: z.int().optional(),
  /** The message to send, in base64. */
  body: z.string(),
  contentType: z.string().optional(),
});
export type TimerEntry = z.infer<typeof TimerEntry>;

export const TimersRecord = z.object({ format, uid: z.string(), timers: z.array(TimerEntry) });
export type TimersRecord = z.infer<typeof TimersRecord>;

/** A stored wake-up: at `atMs`, some host looks at a sleeping VM. It is void once the VM's `epoch` is higher. */
export const AlarmRecord = z.object({ format, vm: Name, epoch: z.int(), atMs: z.number() });
export type AlarmRecord = z.infer<typeof AlarmRecord>;

/** A stored wake-up: at `atMs`, some host deletes the snapshot, unless one with another `takenBy` has its name by then. */
export const ExpiryRecord = z.object({
  format,
  snapshot: Name,
  takenBy: Position,
  atMs: z.number(),
  /** The snapshot is deleted only if it has no fork by then. */
  ifUnforked: z.boolean().optional(),
});
export type ExpiryRecord = z.infer<typeof ExpiryRecord>;

/** A stored wake-up: at `atMs`, some host frees what has arrived for a VM since it was deleted. */
export const DeletedRecord = z.object({
  format,
  name: Name,
  uid: z.string(),
  family: z.string().optional(),
  atMs: z.number(),
});
export type DeletedRecord = z.infer<typeof DeletedRecord>;

/** A signal that was sent to a VM. `sentBy` is the position of its `vm.signal` command. */
export const SignalRecord = z.object({ format, key: Key, data: z.unknown().optional(), sentBy: Position });
export type SignalRecord = z.infer<typeof SignalRecord>;

/** How the `index`th wait on a key ended, for every attempt at one message. A null `signal` means a time-out. */
export const WaitRecord = z.object({
  format,
  message: Position,
  key: Key,
  index: z.int(),
  signal: SignalRecord.nullable(),
  /** If the message was set aside: the number of the return, from 1, in which the agent is told. */
  returns: z.int().optional(),
});
export type WaitRecord = z.infer<typeof WaitRecord>;

/** A piece of an agent's log. `end` counts the characters that the guest has logged during this `run` of the VM's record. */
export const LogRecord = z.object({ format, run: z.int(), end: z.int(), text: z.string() });
export type LogRecord = z.infer<typeof LogRecord>;

/** Records that a request id has been used. `receipt` is the position of the request that had it. */
export const UsedId = z.object({
  format,
  receipt: z.string(),
  /** The message was cancelled, and must not run even if its reply is removed before its turn. */
  isCancelled: z.boolean().optional(),
});
export type UsedId = z.infer<typeof UsedId>;

/** Marks a VM whose inbox is over its budget. It has the last sequence that the inbox's and the parts' streams had then. */
export const FullInbox = z.object({ format, inboxSeq: z.int(), partsSeq: z.int() });
export type FullInbox = z.infer<typeof FullInbox>;
