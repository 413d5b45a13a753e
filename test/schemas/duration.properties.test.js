import assert from 'node:assert/strict';
import { Ajv2020 } from 'ajv/dist/2020.js';
import fc from 'fast-check';
import { z } from 'zod';
import { Duration, durationMs, endMs, PositiveDuration, toTime } from '#dist/schemas/values/duration.js';
import { parse } from '#dist/schemas/parsing/parse.js';
import { outcomeOf, property, textOf } from '../support/property.js';

const UNITS = [
  [604_800_000n, 'w', 'wk', 'week', 'weeks'],
  [86_400_000n, 'd', 'day', 'days'],
  [3_600_000n, 'h', 'hr', 'hrs', 'hour', 'hours'],
  [60_000n, 'm', 'min', 'mins', 'minute', 'minutes'],
  [1000n, 's', 'sec', 'secs', 'second', 'seconds'],
  [1n, 'ms', 'msec', 'millisecond', 'milliseconds'],
];
/** Records of format 1 have only this form, and their other readers accept no other. */
const STORED = /^(never|\d{1,9}(\.\d{1,3})?(ms|s|m|h|d))$/;
const matchesJsonSchema = new Ajv2020().compile(z.toJSONSchema(Duration, { io: 'input' }));

/** Each part has its text, and its exact length in thousandths of a millisecond. */
const parts = fc.subarray(UNITS, { minLength: 1, maxLength: 4 }).chain((units) =>
  fc.tuple(
    ...units.map(([unitMs, ...names]) =>
      fc
        .tuple(
          fc.nat(999),
          textOf([...'0159'], 3),
          fc.constantFrom('', ' '),
          fc.mixedCase(fc.constantFrom(...names)),
        )
        .map(([whole, decimals, space, name]) => ({
          text: `${whole}${decimals && '.'}${decimals}${space}${name}`,
          length: BigInt(whole + decimals.padEnd(3, '0')) * unitMs,
        })),
    ),
  ),
);
const joint = fc.constantFrom('', ' ', ', ', ' and ');
const anything = fc.oneof(
  {
    weight: 8,
    arbitrary: textOf([...'0019.., -', ...'mMsShdwy', 'ms', 'min', 'and', '\n', '999999999', 'Never'], 6),
  },
  {
    weight: 2,
    arbitrary: fc.tuple(textOf([...'0199'], 40), fc.constantFrom('w', 's', 'ms')).map((it) => it.join('')),
  },
  { weight: 1, arbitrary: fc.anything() },
);

property(
  'a duration is the exact sum of its parts, however it is written',
  [parts, joint],
  (given, joint) => {
    const text = given.map((part) => part.text).join(joint);
    fc.pre(!/^[\d. ]+M$/.test(text));
    const expectedMs = Number((given.reduce((sum, { length }) => sum + length, 0n) + 999n) / 1000n);
    const stored = parse(Duration, text, 'duration');
    assert.deepEqual([durationMs(text), durationMs(stored)], [expectedMs, expectedMs]);
    assert.match(stored, STORED);
    assert.ok(matchesJsonSchema(text));
    assert.equal(PositiveDuration.safeParse(text).success, expectedMs > 0);
  },
);

property('parts that are out of order or repeated are refused', [parts, joint], (given, joint) => {
  const text = [...given.slice(-3), given.at(-3) ?? given[0]].map((part) => part.text).join(joint);
  assert.throws(() => parse(Duration, text, 'duration'), /each unit once, with the longest first/);
});

property('a stored duration is read as it stands', [fc.stringMatching(STORED)], (text) => {
  assert.equal(Duration.parse(text), text);
});

property(
  'any input is refused with an example, or gives a duration that can be stored and added to a date',
  [anything],
  (input) => {
    const { value, error } = outcomeOf(() => parse(Duration, input, 'duration'));
    if (error) return assert.match(error.message, /use a duration such as/);
    assert.match(value, STORED);
    assert.ok(matchesJsonSchema(input));
    assert.ok(durationMs(value) >= 0);
    assert.doesNotThrow(() => toTime(endMs(Date.UTC(2030, 0), value)));
  },
  { cost: 0.2 },
);
