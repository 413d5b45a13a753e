import assert from 'node:assert/strict';
import { test } from 'node:test';
import { proxySettingsOf } from '#dist/hosts/network/egress/proxy-settings.js';
import { Policy } from '#dist/hosts/network/egress/proxy/policy.js';
import { Network } from '#dist/schemas/values/network.js';
import { eventCells } from '#dist/src/cli/output/event-text.js';
import { assertMaySet, narrowerOf } from '#dist/src/lifecycle/admission/network-policy.js';
import { outcomeOf } from '../../../support/property.js';

test('names are stored in lower case and Punycode, without a last dot', () => {
  assert.deepEqual(Network.parse(['API.Example.com.', '*.Bücher.de:8443', '*.internal', '10.0.0.0/8']), [
    ...['api.example.com', '*.xn--bcher-kva.de:8443', '*.internal', '10.0.0.0/8'],
  ]);
});

test('a token may set a name only if its own policy reaches that name', () => {
  const cases = [
    ['public', ['a.com', '*.b.com:22'], true],
    [['0.0.0.0/0', 'dns'], ['a.com'], true],
    [['*.a.com'], ['x.a.com', '*.y.a.com', 'x.a.com:443'], true],
    [['a.com:80', 'a.com:443'], ['a.com'], true],
    [['*.a.com'], ['a.com'], false],
    [['*.a.com'], ['*.xa.com'], false],
    [['x.a.com'], ['*.a.com'], false],
    [['a.com:443'], ['a.com'], false],
    [['a.com'], ['a.com:8443'], false],
    [['a.com'], ['dns'], false],
    [['a.com'], ['203.0.113.1'], false],
    [['a.com'], 'public', false],
    [['0.0.0.0/0'], ['a.com'], false],
    [['dns', '10.0.0.0/8'], ['a.com'], false],
    ['none', ['a.com'], false],
  ];
  for (const [network, wanted, isAllowed] of cases) {
    const { error } = outcomeOf(() => assertMaySet({ options: { network } }, 'token', wanted, []));
    assert.equal(error?.code, isAllowed ? undefined : 'forbidden', JSON.stringify([network, wanted]));
  }
});

test('the narrower of two policies has the names that both reach', () => {
  assert.deepEqual(narrowerOf(['*.a.com', 'b.com'], ['x.a.com', 'c.com']), ['x.a.com']);
  assert.deepEqual(narrowerOf('public', ['a.com', '10.0.0.0/8']), ['a.com']);
  assert.equal(narrowerOf(['a.com'], ['b.com']), 'none');
});

test("a name leads to a private, host's or bus's address only if the policy opens that address", async () => {
  const [open, inner, own, bus] = ['198.51.100.1', '10.1.0.1', '203.0.113.1', '203.0.113.9'];
  const policy = new Policy(() =>
    Promise.resolve([open, inner, own, bus, '169.254.1.1', '127.0.0.1', '192.0.0.131']),
  );
  const route = (ranges, port = 443) => {
    const firewall = {
      entries: ['a.com', 'a.com:4222', ...ranges],
      own: [own],
      bus: [{ address: bus, port: 4222 }],
    };
    policy.replace(proxySettingsOf(firewall, { secrets: [], keep: [] }));
    return policy.route({ name: 'a.com', address: '192.0.0.8', port }, { isBound: false });
  };
  assert.deepEqual(await route([]), [open]);
  assert.deepEqual(await route(['10.1.0.0/16', '0.0.0.0/0']), [open, inner]);
  assert.deepEqual(await route([own, bus]), [open, own, bus]);
  assert.deepEqual(await route([own, bus], 4222), [open]);
});

test('the command line shows a refused name as text, whatever the guest put in it', () => {
  const data = { uid: 'u', reason: 'name', protocol: 'tls', name: 'a\u001b[2J.com', port: 443, count: 3 };
  assert.equal(
    eventCells({ type: 'torpor.network.refused', data }).at(-1),
    'tls "a\\u001b[2J.com":443, not in the policy, 3 refusals',
  );
});
