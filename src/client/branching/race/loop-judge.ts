import { createHash } from 'node:crypto';
import { stripVTControlCharacters } from 'node:util';
import { z } from 'zod';
import { PositiveDuration } from '../../../../schemas/values/duration.js';
import { parse } from '../../../../schemas/parsing/parse.js';
import type { Judge, Turn } from './judge.js';

const LONGEST_CYCLE = 8;

const Settings = z.strictObject({
  /** How many times the same turns must come in a row. */
  repeats: z.int().min(2).max(8).default(3),
  /** How many turns in a row may each repeat some earlier turn. */
  staleTurns: z.int().min(2).max(48).default(12),
  /** How long a branch may have no output. */
  silence: PositiveDuration.default('5m'),
});
export type LoopJudgeOptions = z.input<typeof Settings>;

/** Matches what differs between two runs of the same work, such as times. Other numbers matter: "4 failed" after "5 failed" is progress. */
const NOISE = new RegExp(
  [
    /\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,]{0,16}Z?|\b\d\d?:\d\d:\d\d[\d.,]{0,10}/,
    /\b\d{1,9}(\.\d{1,9})? ?([mµun]?s|secs?|seconds?)\b/,
    /\b0x[\da-f]{6,16}\b|\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b/,
    /\/tmp\/(tmp|pytest-)[\w./-]{1,80}/,
    /\b(attempt|retry|try|turn|iteration|pid|duration_ms)[ :=#"]{1,4}[\d.]{1,20}/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'gi',
);

const fingerprints = new WeakMap<Turn, string>();

/** Stops a branch that goes round in a cycle of up to 8 turns, does nothing new for long, or falls silent. */
export function loopJudge(options: LoopJudgeOptions = {}): Judge {
  const { repeats, staleTurns, silence } = parse(Settings, options, 'options of loopJudge');
  const judge = (turns: readonly Turn[]): string | undefined => {
    const seen = turns.map(fingerprintOf);
    for (let period = 1; period <= LONGEST_CYCLE && period * repeats <= seen.length; period++) {
      const last = seen.slice(-period * repeats);
      if (last.every((fingerprint, index) => fingerprint === last[index % period]))
        return `looping: the same ${period === 1 ? 'turn' : `${period} turns`} ${repeats} times in a row`;
    }
    const isStale =
      seen.length > staleTurns &&
      seen.slice(-staleTurns).every((fingerprint) => seen.indexOf(fingerprint) < seen.length - staleTurns);
    return isStale ? `stalled: nothing new in ${staleTurns} turns` : undefined;
  };
  return Object.assign(judge, { silence });
}

function fingerprintOf(turn: Turn): string {
  let fingerprint = fingerprints.get(turn);
  if (fingerprint === undefined) {
    const text = stripVTControlCharacters(`${turn.input}\0${turn.output}`)
      .replace(NOISE, '#')
      .replace(/\s+/g, ' ')
      .trim();
    fingerprints.set(turn, (fingerprint = createHash('sha256').update(text).digest('base64')));
  }
  return fingerprint;
}
