// The model is the table in docs/isolation.md, with Node's BlockList for its ranges. No packet is sent.
import assert from 'node:assert/strict';
import { BlockList } from 'node:net';
import fc from 'fast-check';
import { rulesetOf } from '#dist/hosts/network/firewall/ruleset.js';
import { isWithin, Network } from '#dist/schemas/values/network.js';
import { parse } from '#dist/schemas/parsing/parse.js';
import { assertMaySet, narrowerOf } from '#dist/src/lifecycle/admission/network-policy.js';
import { outcomeOf, property, textOf } from '../../support/property.js';

const CLOSED = ['0.0.0.0/8', '127.0.0.0/8', '192.0.0.0/24', '224.0.0.0/3'];
const PRIVATE = [
  ...['10.0.0.0/8', '100.64.0.0/10', '169.254.0.0/16', '172.16.0.0/12', '192.168.0.0/16', '198.18.0.0/15'],
  '168.63.129.16',
];

const toText = (number) => [24, 16, 8, 0].map((shift) => (number >>> shift) & 255).join('.');
const toNumber = (range) => Buffer.from(range.split('/')[0].split('.').map(Number)).readUInt32BE();
const bitsOf = (range) => Number(range.split('/')[1] ?? 32);
const lists = new Map();
function has(range, address) {
  if (lists.size > 1000) lists.clear();
  if (!lists.has(range))
    lists.set(range, new BlockList()).get(range).addSubnet(range.split('/')[0], bitsOf(range));
  return lists.get(range).check(address);
}
const covers = (outer, inner) => bitsOf(outer) <= bitsOf(inner) && has(outer, inner.split('/')[0]);
const entriesOf = (network) => (network === 'none' ? [] : [network].flat());
const rangesOf = (network) => entriesOf(network).filter((entry) => /^\d/.test(entry));

/** `place` is an address, or "dns". */
function opens(network, place) {
  const entries = entriesOf(network);
  if (place === 'dns') return entries.includes('dns') || entries.includes('public');
  if (CLOSED.some((range) => has(range, place))) return false;
  const listed = rangesOf(network).filter((range) => has(range, place));
  const block = PRIVATE.find((range) => has(range, place));
  return block
    ? listed.some((range) => covers(block, range))
    : entries.includes('public') || listed.length > 0;
}

/** The addresses on both sides of each end of every range that matters. */
function edgesOf(...networks) {
  const ends = [...networks.flatMap(rangesOf), ...CLOSED, ...PRIVATE].flatMap((range) => [
    toNumber(range),
    toNumber(range) + 2 ** (32 - bitsOf(range)),
  ]);
  return [...new Set(ends.flatMap((end) => [toText(end - 1), toText(end)]))];
}

const address = fc
  .tuple(fc.constantFrom(...CLOSED, ...PRIVATE, '11.0.0.0', '203.0.113.0'), fc.integer({ min: -2, max: 300 }))
  .map(([near, by]) => (toNumber(near) + by) >>> 0);
const range = fc.tuple(address, fc.nat(33)).map(([number, bits]) => {
  return bits === 33 ? toText(number) : `${toText(number - (number % 2 ** (32 - bits)))}/${bits}`;
});
const isAllowed = (entry) => !CLOSED.some((closed) => covers(closed, entry));
const entry = fc.oneof(fc.constantFrom('public', 'dns'), { weight: 5, arbitrary: range.filter(isAllowed) });
const network = fc.oneof(fc.constantFrom('public', 'none'), {
  weight: 8,
  arbitrary: fc.array(entry, { maxLength: 4 }),
});

property('one range is within another exactly when BlockList says so', [range, range], (inner, outer) => {
  assert.equal(isWithin(inner, outer), covers(outer, inner));
});

property(
  'a range is accepted if it starts at its first address and can be opened',
  [address, fc.nat(32)],
  (number, bits) => {
    const text = `${toText(number)}/${bits}`;
    const isFirst = bits === 0 ? number === 0 : !has(text, toText(number - 1));
    assert.equal(Network.safeParse([text]).success, isFirst && isAllowed(text));
  },
);

property(
  'any entry is refused, or is a word or a range that means the same to every program',
  [
    fc.oneof(
      fc.anything(),
      fc
        .tuple(textOf([...'0 \n', '::'], 1), range, textOf([...'0/. \n;', '/8', ':80'], 2))
        .map((it) => it.join('')),
    ),
  ],
  (given) => {
    const { value = [] } = outcomeOf(() => parse(Network, [given], 'network'));
    for (const text of rangesOf(value))
      assert.ok([toText(toNumber(text)), `${toText(toNumber(text))}/${bitsOf(text)}`].includes(text));
  },
);

property(
  "the firewall's rules open what the policy says, and nothing else",
  [network],
  (policy) => {
    const chain = /chain outbound \{(.*?)\}/s.exec(
      rulesetOf({ entries: entriesOf(policy), own: [], bus: [] }),
    )[1];
    const rules = [...chain.matchAll(/^ *(?:ip daddr (\S+) )?(accept|goto refuse)$/gm)];
    assert.equal(/dport 53 accept/.test(chain), opens(policy, 'dns'));
    for (const place of edgesOf(policy)) {
      const [, , verdict] = rules.find(([, to]) => to === undefined || has(to, place));
      assert.equal(verdict === 'accept', opens(policy, place), place);
    }
  },
  { cost: 4 },
);

property(
  'a token may set a policy exactly when that opens nothing new',
  [network, fc.array(entry, { maxLength: 2 })],
  (given, wanted) => {
    const { error } = outcomeOf(() => assertMaySet({ options: { network: given } }, 'token', wanted, []));
    const isWider = ['dns', ...edgesOf(given, wanted)].some((it) => opens(wanted, it) && !opens(given, it));
    assert.equal(error?.code, isWider ? 'forbidden' : undefined);
  },
  { cost: 2 },
);

property(
  'the narrower of two policies is valid, and opens only what both do',
  [network, network],
  (one, other) => {
    const narrower = Network.parse(narrowerOf(one, other));
    for (const place of ['dns', ...edgesOf(one, other)])
      if (opens(narrower, place)) assert.ok(opens(one, place) && opens(other, place), place);
    assert.deepEqual(narrowerOf(one, one), one);
  },
  { cost: 2 },
);
