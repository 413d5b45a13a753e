import assert from 'node:assert/strict';
import fc from 'fast-check';
import { encodeFrame, FrameReader, MAX_FRAME_BYTES } from '#dist/hosts/guest/channel/released/framing.js';
import { cutAt, property, textOf } from '../../../../support/property.js';

const text = fc.oneof(fc.string({ unit: 'binary' }), textOf([...'\n\r\0{}"\\\u2028', '\ud83d']));
const frame = fc
  .dictionary(text, fc.oneof(text, fc.jsonValue({ maxDepth: 2 })), { maxKeys: 3 })
  .map((value) => JSON.parse(JSON.stringify(value)));
const frames = fc.array(frame, { maxLength: 4 });
const places = fc.array(fc.noBias(fc.nat()));
const bytesOf = (sent) => Buffer.from(sent.map(encodeFrame).join(''));

function read(pieces) {
  const reader = new FrameReader();
  return pieces.flatMap((piece) => reader.push(piece));
}

property('frames arrive as they were sent, wherever the stream is cut', [frames, places], (sent, cuts) => {
  assert.deepEqual(read(cutAt(bytesOf(sent), cuts)), sent);
});

property(
  'garbage costs only its own lines',
  [
    fc.oneof(
      fc.uint8Array(),
      textOf([...'{}["\n:1']).map((it) => Buffer.from(it)),
    ),
    frames,
    places,
  ],
  (garbage, sent, cuts) => {
    const lines = garbage.filter((byte) => byte === 0x0a).length + 1;
    const heard = read(cutAt(Buffer.concat([garbage, Buffer.from('\n'), bytesOf(sent)]), cuts));
    assert.deepEqual(heard.slice(lines), sent);
    assert.ok(heard.every((it) => it === undefined || Object.getPrototypeOf(it) === Object.prototype));
  },
);

property(
  'a frame that is cut short is never taken for another',
  [frame, fc.nat(), frames],
  (lost, place, sent) => {
    const [stump] = cutAt(bytesOf([lost]).subarray(0, -2), [place]);
    assert.deepEqual(read([stump, Buffer.from('\n'), bytesOf(sent)]), [undefined, ...sent]);
  },
);

const near = fc.integer({ min: -3, max: 4 });
property(
  'a line over the limit is dropped once and whole, even if its end looks like a frame',
  [near, fc.constantFrom('{}', '  '), fc.array(near, { maxLength: 3 })],
  (over, end, cuts) => {
    const stream = Buffer.alloc(MAX_FRAME_BYTES + over + 4, ' ');
    stream.write('{}');
    stream.write(`${end}\n{}\n`, stream.length - 6);
    const heard = read(
      cutAt(
        stream,
        cuts.map((cut) => MAX_FRAME_BYTES + cut),
      ),
    );
    assert.deepEqual(heard, [over <= 0 && end === '  ' ? {} : undefined, {}]);
  },
  { cost: 5 },
);
