import assert from 'node:assert/strict';
import fc from 'fast-check';
import { RequestReader } from '#dist/src/supervisor/http/request-reader.js';
import { cutAt, property, textOf } from '../../support/property.js';

const places = fc.array(fc.noBias(fc.nat()));
const sent = fc.record({
  pieces: fc.array(textOf([...'a0\r\n\xff']).filter(Boolean), { maxLength: 3 }),
  isChunked: fc.boolean(),
  end: fc.constantFrom('\r\n', '\n'),
});

function textOfRequest({ pieces, isChunked, end }) {
  const body = pieces.join('');
  if (!isChunked) return `POST /a HTTP/1.1${end}content-LENGTH:${body.length} ${end}${end}${body}`;
  const chunks = pieces.map((piece) => `${piece.length.toString(16)};x=y${end}${piece}${end}`);
  return `POST /a HTTP/1.1${end}Transfer-Encoding: Chunked${end}${end}${chunks.join('')}0${end}${end}`;
}

/** Returns each request with its size, up to one that ends the connection. */
function read(pieces) {
  const reader = new RequestReader();
  const requests = [];
  for (const piece of pieces) {
    reader.add(piece);
    for (let request; (request = reader.first);) {
      requests.push({ ...request, size: reader.shift() });
      if (request.isLast) return requests;
    }
  }
  return requests;
}

property(
  'requests have their exact bodies and sizes, wherever the bytes are cut',
  [fc.array(sent), places],
  (all, cuts) => {
    const texts = all.map(textOfRequest);
    assert.deepEqual(
      read(cutAt(Buffer.from(texts.join(''), 'latin1'), cuts)).map(({ body, size }) => [
        body.toString('latin1'),
        size,
      ]),
      all.map(({ pieces }, index) => [pieces.join(''), texts[index].length]),
    );
  },
);

property(
  'a damaged request reads the same wherever it is cut, as the next worker gets it in other pieces',
  [sent, fc.nat(), fc.uint8Array({ maxLength: 3 }), places],
  (one, at, damage, cuts) => {
    const bytes = Buffer.from(textOfRequest(one).repeat(2), 'latin1');
    Buffer.from(damage).copy(bytes, at % bytes.length);
    assert.deepEqual(read(cutAt(bytes, cuts)), read([bytes]));
  },
);
