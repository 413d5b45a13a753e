// Runs programs in a machine that belongs to no VM yet: a template being built, or the next machine of an upgrade.
import { setTimeout } from 'node:timers/promises';
import type { Readiness } from '../../../schemas/config/template.js';
import { TorporError } from '../../../schemas/errors.js';
import { IDLE_STATUS } from '../../../schemas/guest/agent-requests.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { LiveRequest, LiveResponse } from '../../../schemas/requests/live-exec.js';
import { durationMs } from '../../../schemas/values/duration.js';
import type { HttpApp } from '../../../schemas/values/http-app.js';
import { type Guest, newToken } from '../machines/guest.js';
import { whyNotListening } from './listening.js';

const READY_TIMEOUT = '5m';
const READY_POLL_MS = 250;
const POLL_PAUSE_MS = 20;
const MAX_CRASHES = 3;
const TAIL_CHARACTERS = 1000;

export interface Program {
  /** Names the program in an error message. */
  what: string;
  command: string[];
  timeoutMs: number;
  cwd?: string | undefined;
  /** One of Torpor's own programs, which may run while the agent is frozen. */
  isTool?: boolean;
  /** Keeps the output out of error messages, because it may hold a secret. */
  isPrivate?: boolean;
  input?: AsyncIterable<Buffer>;
  /** The result is awaited, so a slow reader slows the program down. */
  onOutput?: (data: Buffer, stream: 'stdout' | 'stderr') => unknown;
}

/** Runs a program in the guest. Unless it exits with 0, throws an error with the end of its output. */
export async function runIn(guest: Guest, program: Program): Promise<void> {
  const { what, input, onOutput, timeoutMs, isPrivate, ...execFields } = program;
  const key = newToken();
  const callExec = async (request: LiveRequest): Promise<LiveResponse> => {
    for (;;) {
      const response = await guest.giveUpIfHung(guest.execs.live(key, request), 0);
      if (!response.again) return response;
      await setTimeout(POLL_PAUSE_MS);
    }
  };
  let tail = '';
  const read = async (): Promise<void> => {
    for (let index = 0, output; (output = (await callExec({ op: 'read', index })).output); index++) {
      const data = Buffer.from(output.data, 'base64');
      // A tool's stdout is data, and would not help in an error message.
      if (!isPrivate && (!program.isTool || output.stream === 'stderr'))
        tail = (tail + data.toString()).slice(-TAIL_CHARACTERS);
      await onOutput?.(data, output.stream);
    }
  };
  const write = async (): Promise<void> => {
    let index = 0;
    for await (const data of input ?? []) {
      for (let at = 0; at < data.length; at += LIMITS.livePieceBytes) {
        const piece = data.toString('base64', at, at + LIMITS.livePieceBytes);
        await callExec({ op: 'write', index: index++, data: piece });
      }
    }
    await callExec({ op: 'write', index, data: '', end: true });
  };
  const limitMs = timeoutMs === Infinity ? null : timeoutMs;
  const spec = { ...execFields, env: {}, stdin: '', live: true, timeoutMs: limitMs };
  const ended = guest.giveUpIfHung(guest.execs.run(key, spec), timeoutMs).then((outcome) => {
    if (outcome?.refusal) throw new TorporError('build_failed', `${what} failed. ${outcome.refusal.message}`);
    if (outcome?.exitCode === 0) return;
    const ending = outcome?.timedOut
      ? `did not end within ${timeoutMs / 1000} s`
      : `ended with code ${outcome?.exitCode ?? ''}`;
    const hint =
      outcome?.signal === 'SIGKILL' && !outcome.timedOut ? ' If it ran out of memory, raise memoryMib.' : '';
    const lastOutput = tail.trim() && ` Its last output:\n${tail.trim()}`;
    throw new TorporError('build_failed', `${what} ${ending}.${hint}${lastOutput}`);
  });
  await Promise.all([ended, read(), write()]);
  await guest.giveUpIfHung(guest.execs.forget(key), 0);
}

/** Passes on the agent's output, and refuses its requests for effects and the like, until the guest ends. */
export function pollWhilePreparing(guest: Guest, onLog: (text: string) => void = () => undefined): void {
  const message =
    'Effects, timers and the outbox are not there while an agent is being prepared. Use them in a resume hook.';
  const error = new TorporError('unsupported', message).toJSON();
  const serve = async (): Promise<never> => {
    for (let cursor = { afterRef: 0, logFrom: 0, seen: IDLE_STATUS }; ;) {
      await setTimeout(POLL_PAUSE_MS);
      const { status, requests, log } = await guest.link.request('poll', cursor);
      onLog(log.text);
      await guest.link.request('answer', { answers: requests.map(({ ref }) => ({ ref, error })) });
      cursor = { afterRef: requests.at(-1)?.ref ?? cursor.afterRef, logFrom: log.end, seen: status };
    }
  };
  // The loop fails when the guest ends, which the caller learns from its own calls.
  serve().catch(() => undefined);
}

interface ReadyCheck extends Readiness {
  app: HttpApp | undefined;
  /** Keeps the output of `command` out of error messages, because it may hold a secret. */
  isPrivate?: boolean;
  signal?: AbortSignal;
}

/**
 * Waits until an agent that has just been started is ready. An HTTP app must listen on its port. Then `command` must
 * pass, if there is one. If there is none, an agent that takes messages must ask for one.
 */
export async function awaitReady(
  guest: Guest,
  { app, command, timeout = READY_TIMEOUT, isPrivate = false, signal }: ReadyCheck,
): Promise<void> {
  const deadlineMs = performance.now() + durationMs(timeout);
  const takesMessages = !app || app.path !== undefined;
  for (let notReadyReason = ''; ;) {
    await setTimeout(READY_POLL_MS);
    signal?.throwIfAborted();
    const { isWaiting, crashes, crash } = await guest.giveUpIfHung(guest.link.request('agentState', {}), 0);
    if (crashes >= MAX_CRASHES) throw new TorporError('build_failed', `The agent does not stay up. ${crash}`);
    const closedPort = app && (await whyNotListening(guest, app.port));
    notReadyReason = closedPort ?? notReadyReason;
    const timeoutMs = Math.ceil(deadlineMs - performance.now());
    if (timeoutMs <= 0)
      throw new TorporError('build_failed', `The agent was not ready within ${timeout}. ${notReadyReason}`);
    if (closedPort !== undefined) continue;
    if (!command && (isWaiting || !takesMessages)) return;
    notReadyReason = 'It never asked for a message. If it is not meant to, give "ready" a command.';
    if (!command) continue;
    try {
      await runIn(guest, { what: 'The readiness check', command, timeoutMs, isPrivate });
      return;
    } catch (error) {
      if (!(error instanceof TorporError) || error.code !== 'build_failed') throw error;
      notReadyReason = error.message;
    }
  }
}
