// Runs a race for the REST API: forks a VM, runs a command on each fork, and promotes or merges the best fork.
// The branches and the score are shell commands, because the SDK's functions cannot be sent over HTTP.
import type { Replaced } from '../../../schemas/commands/results.js';
import { API_LIMITS, type Branch, type Race, type RaceResult } from '../../../schemas/requests/rest.js';
import { loopJudge, type Outcome, type RunOptions } from '../../client/index.js';
import type { RouteCall } from './route.js';

const tailOf = (text: string): string => text.slice(-API_LIMITS.branchOutputCharacters);

export async function race(
  { vm, authorize, caller, params, body, signal, traceparent }: RouteCall<'{vm}', unknown, Race>,
  onVerdict?: (branch: Branch) => void,
): Promise<RaceResult> {
  const { run, score, scoreBy, count = run.length, first, force, stopLoops, merge, timeout, options } = body;
  const outputs: string[] = [];
  const optionsFor = (index: number, onStdout?: (text: string) => void): RunOptions => {
    const keepTail = (text: string): void => void (outputs[index] = tailOf((outputs[index] ?? '') + text));
    return {
      env: { TORPOR_BRANCH: String(index + 1) },
      timeout: 'never',
      traceparent,
      // Without an `onData`, the client would also keep all the output in memory.
      onData: () => undefined,
      onStderr: keepTail,
      onStdout(text) {
        keepTail(text);
        onStdout?.(text);
      },
    };
  };
  const viewOf = ({ name, index, verdict, score, reason }: Outcome<unknown>): Branch => {
    const output = outputs[index] ?? '';
    return { name, index, verdict, score, reason, output };
  };

  let promoted: Replaced = {};
  const { id, winner, branches } = await vm.race({
    count,
    first,
    timeout,
    options: { ...options, caller },
    signal,
    traceparent,
    turns: 'lines',
    judge: stopLoops ? loopJudge({ repeats: 5 }) : [],
    async keep(best) {
      // The VM may have been given a secret since the race began.
      await authorize([{ kind: 'vmContents', vm: params.vm }]);
      if (merge !== undefined) await best.merge(merge, { traceparent });
      else promoted = await best.promote({ keep: true, force, caller, traceparent });
    },
    onVerdict: (outcome) => onVerdict?.(viewOf(outcome)),
    run: ({ commands, index }) => commands.run(run[index % run.length] ?? '', optionsFor(index)),
    async score({ commands, index }) {
      let stdout = '';
      const keepStdout = (text: string): void => void (stdout = tailOf(stdout + text));
      await commands.run(score, optionsFor(index, keepStdout));
      // The score is the last line of output. `|| undefined` turns an empty line into NaN instead of 0.
      return scoreBy === 'output' ? Number(stdout.trim().split('\n').at(-1) || undefined) : true;
    },
  });
  const { replaced, replacedError } = promoted;
  return { id, winner: winner?.name ?? null, branches: branches.map(viewOf), replaced, replacedError };
}
