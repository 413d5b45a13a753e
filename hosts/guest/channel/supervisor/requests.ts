// What each of the worker's ordinary calls does. schemas/guest/protocol.ts says what they mean.
import type { AttemptResult, CallResult, Params } from '../../../../schemas/guest/protocol.js';
import { countOf } from '../../../../src/supervisor/calls.js';
import type { Request } from '../guest-link.js';
import type { SupervisorLoop } from './loop.js';
import { outcomeIn } from './message.js';
import type { Runner } from './runner.js';

const CANCELLED = {
  kind: 'failure',
  code: 'agent_failed',
  message: 'It was cancelled.',
  retry: false,
} as const;
const MAX_CPU_FLAGS = 1024;

export type Handlers = { [M in Request]: (params: Params<M>) => Promise<CallResult<M>> };

export function requestHandlers(loop: SupervisorLoop): Handlers {
  let polls = 0;

  const after = (work: (runner: Runner) => void): Promise<Record<string, never>> => {
    loop.run(work);
    loop.turn();
    return Promise.resolve({});
  };

  /**
   * The bus must not get anything that the next worker could work out otherwise, such as the number of a call. So a
   * result waits until the guest has the state that it came from. During a freeze it waits for the thaw.
   */
  const untilInGuest = async (): Promise<void> => {
    while (!loop.isOpen) await loop.until(() => true);
    if (!loop.runner.isStateInGuest) await loop.confirm();
  };

  return {
    async poll({ afterRef, logFrom, seen }) {
      const [poll, known] = [++polls, JSON.stringify(seen)];
      loop.runner.log.confirm(logFrom);
      const report = await loop.until((runner) => {
        const hasCalls = runner.state.calls.some(({ ref, answer }) => ref > afterRef && !answer);
        const hasNews = hasCalls || runner.log.report.text !== '' || JSON.stringify(runner.status) !== known;
        return hasNews || poll !== polls ? runner.report(afterRef) : undefined;
      });
      await untilInGuest();
      return report;
    },

    answer: ({ answers }) => after((runner) => runner.step({ type: 'answers', answers })),

    cancel: ({ key }) => after((runner) => runner.step({ type: 'cancel', key })),

    async secrets({ secrets, keep }) {
      loop.run((runner) => {
        runner.secrets.write(secrets, keep);
        const names = runner.secrets.note(secrets, keep);
        if (names.length > 0) runner.step({ type: 'secrets', names });
      });
      await loop.confirm();
      return {};
    },

    agentState() {
      const { waiters, agent } = loop.runner.state;
      const { hasAsked, crashes, lastCrash: crash } = agent;
      return Promise.resolve({ isWaiting: waiters.length > 0, hasAsked, crashes, crash });
    },

    async describe() {
      loop.relay.order({ kind: 'describe' });
      await loop.confirm();
      const flags = /^flags\s*: (.*)/m.exec(loop.runner.cpuinfo)?.[1]?.match(/\S{1,64}/g) ?? [];
      return { cpuFlags: flags.slice(0, MAX_CPU_FLAGS) };
    },

    async stage(part) {
      const { turn } = loop.runner.state;
      // An earlier attempt that a snapshot caught can still fail before the delivery, which then needs the parts.
      const isSameTurn = turn?.key === part.key && turn.outcome?.kind !== 'aside';
      if (isSameTurn && part.attempt <= turn.attempt && turn.phase !== 'offered')
        return { isInProgress: true };
      loop.runner.message.stage(part);
      await loop.confirm();
      return {};
    },

    async deliver(message) {
      const { key, id, returns, timeoutMs } = message;
      const attempt = loop.run((runner) => {
        runner.message.deliver(message);
        runner.step({ type: 'deliver', key, id, attempt: message.attempt, returns, timeoutMs });
        return runner.state.turn?.attempt;
      });
      const outcome = await loop.until((runner) => outcomeOf(runner, key, attempt));
      // The guest keeps a reply itself, and any worker reads the same from it.
      if (outcome.kind !== 'reply') await untilInGuest();
      return outcome;
    },
  };
}

/** What the agent sent before its answer reaches the bus first, even if it did not wait. */
function outcomeOf(runner: Runner, key: string, attempt: number | undefined): AttemptResult | undefined {
  const { turn, calls } = runner.state;
  if (turn?.key !== key || turn.attempt !== attempt) return CANCELLED;
  const { phase, outcome } = turn;
  if (phase !== 'ended' || !outcome || calls.some((call) => call.turn === key)) return undefined;
  if (outcome.kind === 'failure') return outcome;
  if (outcome.kind === 'aside') {
    const { key: signal, index, untilMs } = outcome.wait;
    return { kind: 'aside', key: signal, index, untilMs, published: countOf(turn, 'outbox') };
  }
  return outcomeIn(runner.connections.requestOn(outcome.connection), outcome, () => runner.secrets.redactor);
}
