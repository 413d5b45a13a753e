// What an agent asks of its host. The worker fetches these from the supervisor with `poll`, at a pace of its own.
import { z } from 'zod';
import { EffectScope } from '../values/effects.js';
import { RestartReason, Restarts } from '../values/endings.js';
import { ErrorBody } from '../errors.js';
import { LIMITS } from '../limits.js';
import { Key, Name } from '../values/names.js';
import { Posted, PostedList } from './other-agents.js';
import { Schedule } from '../values/timers.js';

/** How much agent output waits for the bus. Beyond this, the oldest is dropped. */
export const LOG_BUFFER_CHARACTERS = 256 * 1024;

export const base64 = (bytes: number): z.ZodString => z.string().max(Math.ceil(bytes / 3) * 4);
export const ContentType = z.string().regex(/^[ -~]{1,256}$/);

const Count = z.int().min(0);
const effect = { key: Key, scope: EffectScope };
const contentType = ContentType.optional();

/** `digest` stands for what a call says, or for the key that the agent gave it. `index` numbers the calls that share it. */
const numbered = { digest: z.string().max(64), index: Count, isKeyed: z.boolean() };
const wait = { index: Count, key: Key, untilMs: z.number().nullable() };

/** With `aside`, the host may answer `SET_ASIDE` instead of letting the call wait. */
export const Wait = z.object({ op: z.literal('wait'), ...wait, aside: z.boolean().optional() });
export const SET_ASIDE = { aside: true } as const;

/** `index` numbers the calls of one kind within an attempt, so the host can tell when a later attempt repeats one. */
export const Operation = z.discriminatedUnion('op', [
  z.object({ op: z.literal('chunk'), index: Count, attempt: Count, body: base64(LIMITS.chunkBytes) }),
  z.object({ op: z.literal('outbox'), index: Count, body: base64(LIMITS.outboxBytes), contentType }),
  Wait,
  z.object({ op: z.literal('effectBegin'), ...effect }),
  // The host checks the result when it serves the call, so that a bad one fails that call and not the whole report.
  z.object({ op: z.literal('effectDone'), ...effect, result: z.unknown().optional() }),
  // `undone`: the effect is known not to have happened. Otherwise its state becomes `unknown`.
  z.object({ op: z.literal('effectRelease'), ...effect, undone: z.boolean() }),
  z.object({
    op: z.literal('timerSet'),
    index: Count,
    key: Key,
    schedule: Schedule,
    body: base64(LIMITS.timerBytes),
    contentType,
  }),
  z.object({ op: z.literal('timerDelete'), key: Key }),
  z.object({ op: z.literal('timerList') }),
  z.object({ op: z.literal('spawn'), ...numbered, body: base64(LIMITS.optionsBytes) }),
  z.object({ op: z.literal('fork'), ...numbered, body: base64(LIMITS.optionsBytes) }),
  z.object({ op: z.literal('deleteChild'), ...numbered, vm: Name }),
  // `asks`: the agent is going to wait for the answer.
  z.object({
    op: z.literal('post'),
    ...numbered,
    vm: Name,
    asks: z.boolean(),
    body: base64(LIMITS.postBytes),
    contentType,
  }),
  z.object({ op: z.literal('answers'), ...wait, posts: PostedList }),
  z.object({ op: z.literal('answerRead'), posted: Posted, from: Count }),
]);
export type Operation = z.infer<typeof Operation>;
export type OperationOf<Op extends Operation['op']> = Extract<Operation, { op: Op }>;

export const TurnKey = z.string().max(64);

/** `ref` numbers the guest's requests. `turn` is the key of the message that the agent was handling, if any. */
export const AgentRequest = z.object({ ref: Count, turn: TurnKey.nullable(), operation: Operation });
export type AgentRequest = z.infer<typeof AgentRequest>;

export const Answer = z.object({ ref: Count, result: z.unknown().optional(), error: ErrorBody.optional() });
export type Answer = z.infer<typeof Answer>;

export const GuestStatus = z.object({
  /** A hold, or an effect outside the current turn, keeps the VM awake. */
  held: z.boolean(),
  sleepAsked: z.boolean(),
  /** The key of a message that was in progress in the snapshot, and that the worker has not delivered again. */
  caughtTurn: TurnKey.nullable(),
  /** The keys of the messages that are set aside, and whose handlers wait. It is absent instead of empty. */
  asides: z.array(TurnKey).max(LIMITS.asides).optional(),
  /** Counts the requests that ended without an answer. */
  withdrawn: Count,
  /** How often the disk was found to have been written since the last restore. It is absent instead of 0. */
  diskWrites: Count.optional(),
  /** The agent's restarts since the last restore that was not a wake. It is absent instead of empty. */
  restarts: z.array(Restarts).max(RestartReason.options.length).optional(),
});
export type GuestStatus = z.infer<typeof GuestStatus>;

export const IDLE_STATUS: GuestStatus = { held: false, sleepAsked: false, caughtTurn: null, withdrawn: 0 };

/** What the worker learns from a guest at each `poll` and `freeze`. */
export const Report = z.object({
  status: GuestStatus,
  /** The `ref` of every request that has no answer yet. The supervisor's own requests may double the agent's limit. */
  open: z.array(Count).max(2 * LIMITS.openRequests),
  requests: z.array(AgentRequest).max(2 * LIMITS.openRequests),
  /** The agent's output between the offsets `from` and `end`. If some was dropped, `text` is only the last part. */
  log: z.object({ from: Count, end: Count, text: z.string().max(LOG_BUFFER_CHARACTERS) }),
});
export type Report = z.infer<typeof Report>;
