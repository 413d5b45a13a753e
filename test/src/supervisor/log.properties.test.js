import assert from 'node:assert/strict';
import fc from 'fast-check';
import { appendToLog, FIRST_POSITION } from '#dist/src/supervisor/log.js';
import { bytesRedactor } from '#dist/src/supervisor/redactor.js';
import { cutAt, property } from '../../support/property.js';

/** No other text has a capital letter. */
const SECRET = 'QWÉRTYUIOP';
const output = fc.array(fc.constantFrom(SECRET, 'a', 'é', '😀', '\n')).map((parts) => `${parts.join('')}\n`);
const places = fc.array(fc.noBias(fc.nat()));

function logOf(pieces, offset) {
  const redactor = bytesRedactor([SECRET]);
  let [position, log] = [FIRST_POSITION, ''];
  for (const bytes of pieces.filter(({ length }) => length > 0)) {
    const added = appendToLog(position, { stream: 0, offset, bytes }, redactor);
    [position, log, offset] = [added.position, log + added.text, offset + bytes.length];
  }
  return log;
}

property('the log is the same text wherever the output is cut', [output, places], (text, cuts) => {
  assert.equal(logOf(cutAt(Buffer.from(text), cuts), 0), text.replaceAll(SECRET, '[secret]'));
});

property(
  'no part of a secret shows where the guest has dropped its start',
  [output, fc.nat(), places],
  (text, at, cuts) => {
    const bytes = Buffer.from(SECRET + text);
    const dropped = 1 + (at % (bytes.length - 1));
    assert.doesNotMatch(logOf(cutAt(bytes.subarray(dropped), cuts), dropped), /[A-ZÉ]/);
  },
);
