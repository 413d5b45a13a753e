// The calls from a worker to a supervisor. Each can be repeated without harm, because the next worker makes them again.
import { z } from 'zod';
import { ProcessAction } from '../commands/fields.js';
import { RestoreReason } from '../events/events.js';
import { LIMITS } from '../limits.js';
import { ExecExit, Process, Signal, TerminalSize } from './processes.js';
import { Generation } from '../values/views.js';
import { Answer, base64, ContentType, GuestStatus, Report, Wait } from './agent-requests.js';

/** A snapshot keeps the guest programs that it was taken with, so its manifest records this version. */
export const PROTOCOL_VERSION = 2;

const Env = z.record(z.string(), z.string());
const Nothing = z.object({});
/** Null means no time-out. */
const TimeoutMs = z.number().nullable();

export const AttemptFailure = z.object({
  kind: z.literal('failure'),
  code: z.enum(['agent_failed', 'agent_crashed', 'timeout', 'no_agent', 'too_large']),
  message: z.string().max(LIMITS.errorCharacters),
  retry: z.boolean(),
});
export type AttemptFailure = z.infer<typeof AttemptFailure>;

/** The agent has set the message aside until this wait ends. `published` counts the attempt's outbox messages so far. */
export const SetAside = Wait.pick({ key: true, index: true, untilMs: true }).extend({
  kind: z.literal('aside'),
  published: z.int(),
});
export type SetAside = z.infer<typeof SetAside>;

export const AttemptResult = z.discriminatedUnion('kind', [
  z.object({
    kind: z.literal('reply'),
    body: base64(LIMITS.replyBytes),
    contentType: ContentType.optional(),
  }),
  AttemptFailure,
  SetAside,
]);
export type AttemptResult = z.infer<typeof AttemptResult>;

export const ExecSpec = z.object({
  command: z.array(z.string()),
  cwd: z.string().optional(),
  env: Env,
  stdin: z.string(),
  live: z.boolean(),
  /** The host itself runs this command, and it may run while the agent is frozen. */
  isTool: z.boolean().optional(),
  timeoutMs: TimeoutMs,
  user: z.string().optional(),
  terminal: TerminalSize.optional(),
  background: z.string().optional(),
});
export type ExecSpec = z.infer<typeof ExecSpec>;

/** A request about the background processes. It is sent as an exec, so that it also happens at most once. */
export const ProcessSpec = z.object({
  action: ProcessAction,
  process: z.string().optional(),
  from: z.int().optional(),
  signal: Signal.optional(),
  graceMs: TimeoutMs,
});
export type ProcessSpec = z.infer<typeof ProcessSpec>;

export const RefusalCode = z.enum(['not_found', 'conflict', 'queue_full', 'invalid_request', 'interrupted']);

export const GuestExecResult = ExecExit.extend({
  stdout: base64(LIMITS.execOutputBytes),
  stderr: base64(LIMITS.execOutputBytes),
  truncated: z.boolean(),
  processes: z
    .array(Process)
    .max(2 * LIMITS.processes)
    .optional(),
  refusal: z
    .object({
      code: RefusalCode,
      message: z.string().max(LIMITS.errorCharacters),
    })
    .optional(),
});
export type GuestExecResult = z.infer<typeof GuestExecResult>;

export const CALLS = {
  /** Stops the agent's code and syncs the disk. Earlier calls get no answer after this one, so the channel is empty. */
  freeze: { params: Nothing, result: Report.extend({ isResuming: z.boolean() }) },
  /** Tells the agent that it will hibernate. Answered when its listeners have acknowledged, or have timed out. */
  suspend: { params: z.object({ reason: z.string() }), result: Nothing },
  /** Starts a generation while the agent is still frozen. */
  announce: {
    params: z.object({
      vm: z.string(),
      /** For /etc/machine-id. A machine that belongs to no VM has none. */
      machineId: z.string().optional(),
      generation: Generation,
      /** Null for a machine that is only being prepared. */
      reason: RestoreReason.nullable(),
      secrets: Env,
      entropy: z.string(),
      timeMs: z.number(),
      /** Drops the message that was in progress in the snapshot. */
      cancelTurn: z.boolean(),
      /** Only a supervisor of protocol 1 reads this. It kills every exec in the snapshot but those with these keys. */
      keepExecs: z.array(z.string()),
      /** Every other process is killed too, so that only the files remain. */
      filesOnly: z.boolean().optional(),
    }),
    result: Nothing,
  },
  thaw: {
    params: z.object({
      timeMs: z.number(),
      agent: z.object({ id: z.string(), command: z.array(z.string()) }).nullable(),
      env: Env,
      cwd: z.string().optional(),
      memoryMib: z.number(),
      /** The agent stays frozen, and only execs with `isTool` run. */
      keepFrozen: z.boolean().optional(),
    }),
    result: Nothing,
  },
  /** Replaces all the secrets but those in `keep`. */
  secrets: { params: z.object({ secrets: Env, keep: z.array(z.string()) }), result: Nothing },
  /** Answered when there is a request after `afterRef`, output after `logFrom`, or a status other than `seen`. */
  poll: { params: z.object({ afterRef: z.int(), logFrom: z.int(), seen: GuestStatus }), result: Report },
  answer: { params: z.object({ answers: z.array(Answer) }), result: Nothing },
  cancel: { params: z.object({ key: z.string() }), result: Nothing },
  /** `isWaiting`: some process has asked for a message. `crash`: how the agent last ended. */
  agentState: {
    params: Nothing,
    result: z.object({
      isWaiting: z.boolean(),
      /** Whether any process has asked for a message since this agent was set. A guest of protocol 1 omits it. */
      hasAsked: z.boolean().optional(),
      crashes: z.int(),
      crash: z.string().max(LIMITS.errorCharacters),
    }),
  },
  describe: { params: Nothing, result: z.object({ cpuFlags: z.array(z.string().max(64)).max(1024) }) },
  /** Sends part of the body for the next `deliver` with this key. If the result says `isInProgress`, no more parts are needed. */
  stage: {
    params: z.object({ key: z.string(), attempt: z.number(), index: z.int(), data: z.string() }),
    result: z.object({ isInProgress: z.boolean().optional() }),
  },
  /** Answered when the agent has finished the attempt. */
  deliver: {
    params: z.object({
      key: z.string(),
      id: z.string(),
      attempt: z.number(),
      /** How many times the message has come back after it was set aside. */
      returns: z.int().optional(),
      headers: z.array(z.tuple([z.string(), z.string()])),
      body: z.string(),
      /** In a replay, the reply that was given the first time. */
      standing: z.string().optional(),
      timeoutMs: TimeoutMs,
    }),
    result: AttemptResult,
  },
} as const;

export type Method = keyof typeof CALLS;
export type Params<M extends Method> = z.infer<(typeof CALLS)[M]['params']>;
export type CallResult<M extends Method> = z.infer<(typeof CALLS)[M]['result']>;
