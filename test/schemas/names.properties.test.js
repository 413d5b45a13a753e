import assert from 'node:assert/strict';
import fc from 'fast-check';
import { targetNameOf } from '#dist/schemas/commands/table.js';
import { SendSignal } from '#dist/schemas/commands/vm/signal.js';
import { isName, TemplateReference } from '#dist/schemas/values/names.js';
import { subjects } from '#dist/src/bus/streams/subjects.js';
import { toRequestId } from '#dist/src/client/calls/ids.js';
import { outcomeOf, property, textOf } from '../support/property.js';

const FIRST = 'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789';
const isPlain = (text) =>
  text.length <= 63 && FIRST.includes(text[0]) && [...text].every((it) => `${FIRST}_-`.includes(it));

const plain = textOf([...'aZ09_-', 'x'.repeat(29)], 7);
/** Mostly a name with one intruder. The last two are a K and an s to a pattern that ignores case. */
const text = fc.oneof(
  plain,
  fc.tuple(plain, fc.constantFrom(...'.*> \t\r\n\0/\\@$é\u212a\u017f'), plain).map((it) => it.join('')),
  fc.string({ unit: 'binary' }),
);

property('a name is 1 to 63 plain characters, and nothing else is', [text], (given) => {
  assert.equal(isName(given), isPlain(given));
});

property('no text can add a token or a wildcard to a subject', [text, text], (vm, id) => {
  const { value } = outcomeOf(() => subjects.reply(vm, id));
  assert.equal(
    value !== undefined,
    [vm, id].every((it) => it === '_' || isPlain(it)),
  );
  if (value === undefined) return;
  assert.deepEqual(value.split('.'), ['vm', 'reply', vm, id]);
  assert.doesNotMatch(value, /[*>\s]/);
});

property('every id becomes a name of its own, and a name stays as it is', [text, text], (one, other) => {
  assert.ok(isPlain(toRequestId(one)));
  assert.equal(toRequestId(one) === one, isPlain(one));
  assert.equal(toRequestId(one) === toRequestId(other), one === other);
});

property(
  "a template's reference is its name, with or without a version from 1",
  [text, fc.option(textOf([...'0019', '-', '@', '99999999'], 3))],
  (name, version) => {
    fc.pre(!name.includes('@'));
    const template = version === null ? name : `${name}@${version}`;
    const isVersion =
      version === null || (String(Number(version)) === version && version >= 1 && version < 1e9);
    assert.equal(TemplateReference.safeParse(template).success, isPlain(name) && isVersion);
    assert.equal(targetNameOf('template.delete', { template }), isPlain(name) ? name : '_');
  },
);

property(
  'any command has a subject for its result',
  [
    fc.oneof(fc.string(), fc.constantFrom('vm.create', 'constructor')),
    fc.oneof(fc.jsonValue(), fc.record({ vm: text })),
  ],
  (subject, body) => {
    assert.equal(subjects.result(targetNameOf(subject, body), 'id').split('.').length, 3);
  },
);

property(
  "a signal's key that is accepted comes through a URL and UTF-8 unchanged",
  [textOf([...'a/%+ é😀\n\x7f', '\ud83d', '\ude00'], 4)],
  (key) => {
    if (!SendSignal.safeParse({ vm: 'a', key }).success)
      return assert.match(key, /^$|[\n\x7f]|\p{Surrogate}/u);
    assert.equal(decodeURIComponent(encodeURIComponent(key)), key);
    assert.equal(Buffer.from(key).toString(), key);
  },
);
