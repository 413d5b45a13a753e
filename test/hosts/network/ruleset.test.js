import assert from 'node:assert/strict';
import { test } from 'node:test';
import { rulesetOf } from '#dist/hosts/network/firewall/ruleset.js';
import { CreateVm } from '#dist/schemas/commands/vm/create.js';
import { parse } from '#dist/schemas/parsing/parse.js';
import { isWithin } from '#dist/schemas/values/network.js';

const SURROUNDINGS = {
  own: ['10.0.0.5/32', '198.51.100.0/28'],
  bus: [{ address: '203.0.113.9', port: 4222 }],
};

/** Reads the rules as the kernel would for a TCP packet. Nothing is sent. */
function isOpen(entries, address, port = 443, more = {}) {
  const chain = /chain outbound \{(.*?)\}/s.exec(rulesetOf({ entries, ...SURROUNDINGS, ...more }))[1];
  for (const line of chain.split('\n')) {
    const rule = /^ *(?:ip daddr (\S+) )?(?:tcp dport (\d+) )?(accept|goto refuse)$/.exec(line);
    if (rule && isWithin(address, rule[1] ?? '0.0.0.0/0') && Number(rule[2] ?? port) === port)
      return rule[3] === 'accept';
  }
  assert.fail('no rule decides');
}

const CASES = [
  [['public'], '169.254.169.254', false],
  [['0.0.0.0/0'], '169.254.169.254', false],
  [['169.254.0.0/15'], '169.254.169.254', false],
  [['169.254.1.0/24'], '169.254.169.254', false],
  [['169.254.1.0/24'], '169.254.1.1', true],
  [['public'], '168.63.129.16', false],
  [['0.0.0.0/0'], '127.0.0.1', false],
  [['0.0.0.0/0'], '0.0.0.0', false],
  [['public'], '255.255.255.255', false],
  [['public'], '198.51.100.7', false],
  [['public'], '198.51.100.16', true],
  [['10.0.0.0/8'], '10.0.0.5', false],
  [['10.0.0.5/32'], '10.0.0.5', true],
  [['public'], '203.0.113.9', false],
  [['203.0.113.9'], '203.0.113.9', true],
  [['dns'], '203.0.113.10', false],
];
for (const [entries, address, expected] of CASES) {
  test(`${entries.join()} ${expected ? 'opens' : 'does not open'} ${address}`, () => {
    assert.equal(isOpen(entries, address), expected);
  });
}

test("nothing opens the bus's port", () => {
  assert.equal(isOpen(['public', '203.0.113.9'], '203.0.113.9', 4222), false);
  assert.equal(isOpen(['10.0.0.5'], '10.0.0.5', 4222), false, 'it may listen on every address of the host');
  const unresolved = { bus: [{ address: undefined, port: 4222 }] };
  assert.deepEqual(
    [4222, 443].map((port) => isOpen(['public'], '203.0.113.9', port, unresolved)),
    [false, true],
  );
});

test('a policy that could not be kept as it is written is refused, with the way to write it', () => {
  const cases = [
    ['open', /use "public", "none" or an allow-list/],
    [['https://api.example.com/v1'], /"network\.0".*only the host name/],
    [['example.com/v1'], /only the host name/],
    [['*'], /for every name, use "public"/],
    [['api.*.com'], /only stand for the start/],
    [['*example.com'], /only stand for the start/],
    [['pubilc'], /use "public", "dns", a name/],
    [['a..example.com'], /a full host name/],
    [['a.com;flush'], /a full host name/],
    [['0x7f.1'], /a full host name/],
    [['example.com:0'], /from 1 to 65535/],
    [['example.com:65536'], /from 1 to 65535/],
    [['10.0.0.1:80'], /only a name takes one/],
    [['10.0.0.1 accept; flush ruleset'], /an IPv4 address/],
    [['010.0.0.1'], /an IPv4 address/],
    [['2001:db8::/32'], /an IPv4 address/],
    [['public', '10.1.2.3/8'], /"network\.1".*starts at its first address/],
    [['127.0.0.1'], /loopback.*cannot be opened/],
    [['192.0.0.130'], /cannot be opened/],
    [Array(65).fill('dns'), /64/],
  ];
  for (const [network, message] of cases)
    assert.throws(() => parse(CreateVm, { vm: 'a', network }, 'vm.create'), {
      code: 'invalid_request',
      message,
    });
});
