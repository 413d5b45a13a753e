import assert from 'node:assert/strict';
import fc from 'fast-check';
import { z } from 'zod';
import { parseYaml } from '#dist/schemas/config/yaml.js';
import { LIMITS } from '#dist/schemas/limits.js';
import { exceededLimit } from '#dist/schemas/parsing/json-bounds.js';
import { outcomeOf, property, textOf } from '../support/property.js';

const text = textOf([...'[]{},"\\é a'], 5);
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    text,
    fc.integer(),
    fc.array(tie('value'), { maxLength: 3 }),
    fc.dictionary(text, tie('value'), { maxKeys: 3, noNullPrototype: true }),
  ),
}));
const isNest = (it) => typeof it === 'object';
const depthOf = (it) => (isNest(it) ? 1 + Math.max(0, ...Object.values(it).map(depthOf)) : 0);
const countOf = (it) => (isNest(it) ? Object.values(it).reduce((sum, inner) => sum + countOf(inner), 1) : 1);
const nested = (it, depth) => Array.from({ length: depth - depthOf(it) }).reduce((inner) => [inner], it);

property(
  'JSON is refused exactly when it has too many levels or values',
  [value, fc.nat(1)],
  (it, indent) => {
    const excess = (given, most) => exceededLimit(Buffer.from(JSON.stringify(given, null, indent)), most);
    assert.equal(excess([it], countOf([it])), undefined);
    assert.match(excess([it], countOf([it]) - 1), /more values/);
    assert.equal(excess(nested(it, LIMITS.depth)), undefined);
    assert.match(excess(nested(it, LIMITS.depth + 1)), /nested deeper/);
  },
);

property(
  'YAML has the same limit on levels, also through an alias',
  [fc.array(value, { maxLength: 2 })],
  (it) => {
    const read = (depth) => {
      const levels = depth - 1 - depthOf(it);
      const yaml = `- &it ${JSON.stringify(it)}\n- ${'['.repeat(levels)}*it ${']'.repeat(levels)}`;
      return parseYaml(z.unknown(), Buffer.from(yaml), 'f');
    };
    const asText = JSON.parse(JSON.stringify(it), (_, each) =>
      each instanceof Object ? each : String(each),
    );
    assert.deepEqual(read(LIMITS.depth), [asText, nested(asText, LIMITS.depth - 1)]);
    assert.throws(() => read(LIMITS.depth + 1), { code: 'too_large' });
  },
  { cost: 20 },
);

property(
  'any YAML gives a value that JSON can hold, or an error',
  [
    textOf(
      [
        ...'[]{},"\'#|>?',
        '\n',
        '\n  ',
        '- ',
        ': ',
        'a',
        '&a ',
        '*a ',
        '<<',
        '!!set ',
        '!!omap ',
        '!!binary ',
        '---\n',
      ],
      8,
    ),
  ],
  (given) => {
    JSON.stringify(outcomeOf(() => parseYaml(z.unknown(), Buffer.from(given), 'f')));
  },
);
