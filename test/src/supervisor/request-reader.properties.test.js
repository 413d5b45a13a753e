import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { ByteCollector } from '#dist/src/supervisor/byte-collector.js';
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

test('headers that no call reads are not kept', () => {
  const [{ headers }] = read([Buffer.from(`GET /a HTTP/1.1\n${'a:\n'.repeat(5000)}TORPOR-ID: m\n\n`)]);
  assert.deepEqual([...headers], [['torpor-id', 'm']]);
});

property(
  'what is kept takes at most four times its size in memory',
  [fc.array(fc.tuple(fc.uint8Array({ maxLength: 5000, size: 'max' }), fc.nat()))],
  (steps) => {
    const kept = new ByteCollector();
    let expected = Buffer.alloc(0);
    for (const [piece, at] of steps) {
      kept.add(piece);
      const dropped = at % (kept.length + 1);
      kept.drop(dropped);
      expected = Buffer.concat([expected, piece]).subarray(dropped);
      assert.deepEqual(kept.bytes, expected);
      assert.ok(kept.bytes.buffer.byteLength <= 4 * kept.length);
    }
  },
);
