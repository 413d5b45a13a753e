import assert from 'node:assert/strict';
import { Readable } from 'node:stream';
import { test } from 'node:test';
import fc from 'fast-check';
import { Sender } from 'ws';
import { Mask } from '#dist/hosts/network/egress/proxy/mask.js';
import { property } from '../../../support/property.js';

const VALUE = 'sk-0123456789/abcdef';

async function piecesOf(transform, chunks) {
  const pieces = [];
  transform.on('data', (piece) => pieces.push(piece));
  await new Promise((resolve) => Readable.from(chunks).pipe(transform).on('end', resolve));
  return pieces;
}

test('what is held back says nothing of how much of a guess was right', async () => {
  const sizesFor = async (guess) => {
    const chunks = [`text ${guess}`, ' rest\n'].map((text) => Buffer.from(text));
    return (await piecesOf(new Mask([VALUE]).body(), chunks)).map(({ length }) => length);
  };
  assert.deepEqual(await sizesFor('sk-0123'), await sizesFor('xk-0124'));
});

property(
  'a value is masked however its message is fragmented and cut, with pings between the fragments',
  [fc.nat(VALUE.length + 4), fc.boolean(), fc.integer({ min: 1, max: 50 })],
  async (at, hasPing, chunkBytes) => {
    const frame = (text, opcode, fin) => Sender.frame(Buffer.from(text), { opcode, fin, mask: false });
    const framed = (text) =>
      Buffer.concat([
        ...frame(text.slice(0, at), 1, false),
        ...(hasPing ? frame('ping', 9, true) : []),
        ...frame(text.slice(at), 0, true),
      ]);
    const sent = framed(`a ${VALUE} z`);
    const chunks = Array.from({ length: Math.ceil(sent.length / chunkBytes) }, (_, index) =>
      sent.subarray(index * chunkBytes, (index + 1) * chunkBytes),
    );
    const pieces = await piecesOf(new Mask([VALUE]).frames(), chunks);
    assert.deepEqual(Buffer.concat(pieces), framed(`a ${'*'.repeat(VALUE.length)} z`));
  },
);
