// What the supervisor knows about one agent. The guest keeps it, so that it is in step with every snapshot, and a worker
// reads it back. Each time is on the guest's monotonic clock, which stands still while the VM sleeps.
import { z } from 'zod';
import { ErrorBody } from '../errors.js';
import { RestoreReason } from '../events/events.js';
import { LIMITS } from '../limits.js';
import { EffectScope } from '../values/effects.js';
import { RestartReason, Restarts } from '../values/endings.js';
import { Key } from '../values/names.js';
import { Generation } from '../values/views.js';
import { AgentRequest, TurnKey, Wait } from './agent-requests.js';
import { AttemptFailure } from './protocol.js';

const Count = z.int().min(0);
/** The number that PID 1 gave to a connection to the agent's socket. */
const Connection = Count;
const TimeMs = z.number();
const MessageId = z.string().max(256);
const perConnection = <T extends z.ZodType>(item: T): z.ZodArray<T> =>
  z.array(item).max(LIMITS.agentConnections);

const Resume = z.object({
  type: z.literal('resume'),
  token: z.string().max(64),
  counter: Count,
  reason: z.string().max(32),
  asleepMs: Count,
});
export type Resume = z.infer<typeof Resume>;

/** `disconnect` stands for the `resume` after a restore that has ended TCP connections. */
export const NoticeType = z.enum(['resume', 'suspend', 'cancel', 'secrets', 'disconnect']);

/** The agent's `POST /reply` or `POST /fail`. The guest keeps that request until the worker has stored the outcome. */
const KeptAnswer = z.object({
  kind: z.literal('kept'),
  connection: Connection,
  isReply: z.boolean(),
  retry: z.boolean(),
  /** The agent has been stopped since, so what it sent behind the answer must not be served. */
  isOrphaned: z.boolean(),
});

/** The agent's `POST /wait`, which stays open while the message is set aside. `connection` is null once it has closed. */
const SetAside = z.object({ kind: z.literal('aside'), connection: Connection.nullable(), wait: Wait });

const Turn = z.object({
  key: TurnKey,
  id: MessageId,
  attempt: Count,
  /** How many times the message has come back after it was set aside. */
  returns: Count.default(0),
  /** `overdue`: it has timed out, and the agent has a moment to stop. */
  phase: z.enum(['offered', 'taken', 'overdue', 'ended']),
  outcome: z.union([AttemptFailure, KeptAnswer, SetAside]).nullable(),
  /** The state was read back from the guest, and this worker has yet to deliver the message. */
  isCaught: z.boolean(),
  timeoutMs: z.number().nullable(),
  spentMs: z.number(),
  /** Null while the turn's clock stands still. */
  runningSinceMs: TimeMs.nullable(),
  /** If `offered`, when to look whether anything could take it. If `overdue`, when to give up. */
  lookAtMs: TimeMs,
  /** How many calls of each kind the attempt has made. */
  counts: z.record(z.string().max(16), Count),
});
export type Turn = z.infer<typeof Turn>;

/** A call that the host serves. Its `operation` has no body, as the guest keeps the request. */
const Call = AgentRequest.extend({
  /** Null for a call of the supervisor's own. */
  connection: Connection.nullable(),
  /** The release of an effect that a fork or a rollback has cancelled. */
  isCancelled: z.boolean().optional(),
  /** The host's answer, while the agent's resume hooks keep it back. */
  answer: z
    .object({ error: ErrorBody.optional(), json: z.string().optional(), isDone: z.boolean() })
    .optional(),
});
export type Call = z.infer<typeof Call>;

const OpenEffect = z.object({
  key: Key,
  scope: EffectScope,
  messageId: MessageId.nullable(),
  /** An effect outside a message is given up at this time. */
  untilMs: TimeMs.nullable(),
  /** It was open in a snapshot that is not the VM's latest state, so it may have been performed since. */
  isStale: z.boolean(),
  /** That snapshot may be another VM's, whose journal this VM does not have. */
  isForeign: z.boolean(),
});
export type OpenEffect = z.infer<typeof OpenEffect>;

const Listener = z.object({
  connection: Connection,
  acknowledges: z.boolean(),
  only: z.array(NoticeType).max(NoticeType.options.length).optional(),
});
export type Listener = z.infer<typeof Listener>;

export const SupervisorState = z.object({
  format: z.literal(1),
  /** The time of the latest step. */
  nowMs: TimeMs,
  generation: z.object({
    token: z.string().max(64),
    latest: Resume.nullable(),
    /** To be told at the next thaw. */
    owed: Resume.nullable(),
    /** For an agent that starts listening after the restore. */
    unheard: Resume.nullable(),
    /** A restore has ended connections, and the agent has not been thawed since. */
    isDisconnected: z.boolean(),
    /** The guest has yet to say that the agent's processes have blocked. */
    awaitsBlocked: z.boolean(),
    /** The network is closed for a stale effect, until this time at most. */
    fenceUntilMs: TimeMs.nullable(),
    /** The VM has been restored other than by a wake, and has not been thawed since. */
    isStarting: z.boolean(),
    sleepAsked: z.boolean(),
  }),
  agent: z.object({
    id: z.string().max(256).nullable(),
    /** Counts the launches. */
    run: Count,
    /** Null unless its process runs. */
    process: z
      .object({
        startMs: TimeMs,
        hasTaken: z.boolean(),
        hasFinished: z.boolean(),
        /** The messages whose cancelled handlers have yet to end. It is absent until the process sets one aside. */
        stopping: z
          .array(MessageId)
          .max(LIMITS.asides + 1)
          .optional(),
      })
      .nullable(),
    restartAtMs: TimeMs.nullable(),
    delayMs: Count,
    /** It is restarted then, unless it has stopped working on a cancelled message. */
    stuckAtMs: TimeMs.nullable(),
    hasAsked: z.boolean(),
    crashes: Count,
    lastCrash: z.string().max(LIMITS.errorCharacters),
    restarts: z.array(Restarts).max(RestartReason.options.length),
  }),
  turn: Turn.nullable(),
  asides: z.array(Turn).max(LIMITS.asides).default([]),
  cancelledId: MessageId.nullable(),
  /** The connections that wait in `GET /next`, oldest first. */
  waiters: perConnection(Connection),
  /** Those that wait in `GET /reply` for a caught turn to be delivered again. */
  readers: z.array(Connection).max(LIMITS.replyReaders),
  listeners: z.array(Listener).max(LIMITS.listeners),
  acks: perConnection(
    z.object({ ack: Count, connection: Connection, isResume: z.boolean(), untilMs: TimeMs }),
  ),
  calls: z.array(Call).max(2 * LIMITS.openRequests),
  effects: z.array(OpenEffect).max(2 * LIMITS.openRequests),
  holds: z.array(z.object({ key: Key, untilMs: TimeMs })).max(LIMITS.holds),
  counters: z.object({ acks: Count, calls: Count, withdrawn: Count }),
});
export type SupervisorState = z.infer<typeof SupervisorState>;

/** A generation's start. The guest keeps the latest, for a worker that finds that the state has not taken it in. */
export const Announcement = z.object({
  generation: Generation,
  reason: RestoreReason.nullable(),
  cancelTurn: z.boolean(),
  filesOnly: z.boolean().optional(),
  secrets: z.record(z.string(), z.string()),
});
export type Announcement = z.infer<typeof Announcement>;

export const KeptSecrets = z.object({
  current: z.record(z.string(), z.string()),
  earlier: z.array(z.string()),
});
export type KeptSecrets = z.infer<typeof KeptSecrets>;

const OutputStream = z.object({
  /**
   * The last bytes, as Latin-1, if they may be the start of a secret or of a character. A secret that is
   * escaped as JSON can be 6 times as long.
   */
  rest: z.string().max(8 * LIMITS.secretBytes),
  /** The guest has dropped what came before, so the stream may begin in the middle of a secret. */
  isCut: z.boolean(),
});

/** How far the agent's output has been stored on the bus. */
export const LogPosition = z.object({
  /** In the bytes that the agent wrote. */
  offset: Count,
  /** In the characters of the redacted log. */
  end: Count,
  streams: z.tuple([OutputStream, OutputStream]),
  /** The end of the running agent's log, for the error that a crash gives. */
  tail: z.string().max(LIMITS.errorCharacters),
});
export type LogPosition = z.infer<typeof LogPosition>;
