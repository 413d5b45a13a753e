// The calls from a worker to a supervisor. Each can be repeated without harm, because the worker
// sends again whatever was unanswered when the channel broke.
import { z } from 'zod';
import { LIMITS } from '../../schemas/limits.js';
import { LiveRequest, LiveResponse } from '../../schemas/live-exec.js';
import { ExecExit } from '../../schemas/results.js';
import { Generation } from '../../schemas/views.js';

/** A snapshot keeps the supervisor that it was taken with, so its manifest records this. */
export const PROTOCOL_VERSION = 1;

const base64 = (bytes: number): z.ZodString => z.string().max(Math.ceil(bytes / 3) * 4);
const Env = z.record(z.string(), z.string());
const Nothing = z.object({});
/** Null is never. */
const TimeoutMs = z.number().nullable();

export const TurnOutcome = z.discriminatedUnion('kind', [
  z.object({
    kind: z.literal('reply'),
    body: base64(LIMITS.replyBytes),
    contentType: z
      .string()
      .regex(/^[ -~]{1,256}$/)
      .optional(),
  }),
  z.object({
    kind: z.literal('failure'),
    code: z.enum(['agent_failed', 'agent_crashed', 'timeout', 'no_agent', 'too_large']),
    message: z.string().max(LIMITS.errorCharacters),
    retry: z.boolean(),
  }),
]);
export type TurnOutcome = z.infer<typeof TurnOutcome>;

export const ExecSpec = z.object({
  command: z.array(z.string()),
  cwd: z.string().optional(),
  env: Env,
  stdin: z.string(),
  live: z.boolean(),
  timeoutMs: TimeoutMs,
});
export type ExecSpec = z.infer<typeof ExecSpec>;

export const ExecOutcome = ExecExit.extend({
  stdout: base64(LIMITS.execOutputBytes),
  stderr: base64(LIMITS.execOutputBytes),
  truncated: z.boolean(),
});
export type ExecOutcome = z.infer<typeof ExecOutcome>;

export const CALLS = {
  /** Stops the agent's code and syncs the disk. Earlier calls get no answer after this one, so the channel is empty. */
  freeze: { params: Nothing, result: Nothing },
  /** Starts a generation while the agent is still frozen. */
  announce: {
    params: z.object({
      vm: z.string(),
      generation: Generation,
      entropy: z.string(),
      timeMs: z.number(),
      cancelTurn: z.boolean(),
      /** Any other exec that the snapshot caught is killed. */
      keepExecs: z.array(z.string()),
    }),
    result: Nothing,
  },
  thaw: {
    params: z.object({
      timeMs: z.number(),
      agent: z.object({ id: z.string(), command: z.array(z.string()) }).nullable(),
      env: Env,
      memoryMib: z.number(),
    }),
    result: Nothing,
  },
  describe: { params: Nothing, result: z.object({ cpuFlags: z.array(z.string().max(64)).max(1024) }) },
  /** Answered when the agent has finished the attempt. */
  deliver: {
    params: z.object({
      key: z.string(),
      id: z.string(),
      attempt: z.number(),
      headers: z.array(z.tuple([z.string(), z.string()])),
      body: z.string(),
      timeoutMs: TimeoutMs,
    }),
    result: TurnOutcome,
  },
  /** Answered when the command has ended. Without `spec` it only waits, and null says that it never started. */
  exec: { params: z.object({ key: z.string(), spec: ExecSpec.optional() }), result: ExecOutcome.nullable() },
  execLive: { params: z.object({ key: z.string(), request: LiveRequest }), result: LiveResponse },
  execForget: { params: z.object({ key: z.string() }), result: Nothing },
} as const;

export type Method = keyof typeof CALLS;
export type Params<M extends Method> = z.infer<(typeof CALLS)[M]['params']>;
export type Returned<M extends Method> = z.infer<(typeof CALLS)[M]['result']>;

export const CallFrame = z.object({ id: z.string(), method: z.string(), params: z.unknown() });
export const AnswerFrame = z.object({
  id: z.string(),
  result: z.unknown().optional(),
  error: z.string().max(LIMITS.errorCharacters).optional(),
});
