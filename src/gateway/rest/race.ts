// A race whose branches and score are commands, as functions cannot cross HTTP.
import { API_LIMITS, type Branch, type Race, type Raced } from '../../../schemas/requests/rest.js';
import { loopJudge, type Outcome, type RunOptions } from '../../client/index.js';
import type { Call } from './route.js';

const endOf = (text: string): string => text.slice(-API_LIMITS.branchOutputCharacters);

export async function race(
  { client, reach, secrets, caller, params, body, signal, traceparent }: Call<'{vm}', unknown, Race>,
  onVerdict?: (branch: Branch) => void,
): Promise<Raced> {
  const { run, score, scoreBy, count = run.length, first, force, stopLoops, merge, timeout, options } = body;
  reach.assertForks(params.vm);
  secrets.assertNamed(options?.secrets);
  const outputs: string[] = [];
  const optionsFor = (index: number, onStdout?: (text: string) => void): RunOptions => {
    const keep = (text: string): void => void (outputs[index] = endOf((outputs[index] ?? '') + text));
    return {
      ...{ env: { TORPOR_BRANCH: String(index + 1) }, timeout: 'never', traceparent },
      // With this, the client does not keep all the output too.
      onData: () => undefined,
      onStderr: keep,
      onStdout(text) {
        keep(text);
        onStdout?.(text);
      },
    };
  };
  const viewOf = ({ name, index, verdict, score: points, reason }: Outcome<unknown>): Branch => ({
    ...{ name, index, verdict, score: points, reason },
    output: outputs[index] ?? '',
  });

  let [replaced, replacedError]: [Raced['replaced'], Raced['replacedError']] = [undefined, undefined];
  const { id, winner, branches } = await client.vm(params.vm).race({
    ...{ count, first, timeout, options: { ...options, caller }, signal, traceparent, turns: 'lines' },
    judge: stopLoops ? loopJudge({ repeats: 5 }) : [],
    async keep(best) {
      // The VM may have been given a secret since the race began.
      await secrets.assertVm(params.vm);
      if (merge !== undefined) await best.merge(merge, { traceparent });
      else ({ replaced, replacedError } = await best.promote({ keep: true, force, caller, traceparent }));
    },
    onVerdict: (outcome) => onVerdict?.(viewOf(outcome)),
    run: ({ commands, index }) => commands.run(run[index % run.length] ?? '', optionsFor(index)),
    async score({ commands, index }) {
      let said = '';
      await commands.run(
        score,
        optionsFor(index, (text) => (said = endOf(said + text))),
      );
      return scoreBy === 'output' ? Number(said.trim().split('\n').at(-1) || undefined) : true;
    },
  });
  return { id, winner: winner?.name ?? null, branches: branches.map(viewOf), replaced, replacedError };
}
