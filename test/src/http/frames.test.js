import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Sender } from 'ws';
import { FrameSplitter } from '#dist/src/http/frames.js';
import { property } from '../../support/property.js';

const sizes = (...all) => fc.constantFrom(...all).map((size) => Buffer.alloc(size, 0x89));
const frame = fc.oneof(
  fc.record({ opcode: fc.constantFrom(0, 1, 2), payload: sizes(0, 1, 125, 126, 65_535, 65_536) }),
  fc.record({ opcode: fc.constantFrom(8, 9, 10), payload: sizes(0, 2, 125) }),
);

const cuts = fc.array(fc.constantFrom(1, 2, 3, 7, 130, 70_000), { maxLength: 60 });

property(
  'however the frames that ws makes are cut, every byte passes and each control frame is found',
  [fc.array(frame), fc.boolean(), cuts],
  (frames, mask, lengths) => {
    const encode = ({ opcode, payload }) =>
      Sender.frame(payload, { opcode, mask, fin: true, readOnly: true });
    const bytes = Buffer.concat(frames.flatMap(encode));
    const [splitter, pieces] = [new FrameSplitter(), []];
    let at = 0;
    for (const length of [...lengths, bytes.length])
      pieces.push(...splitter.split(bytes.subarray(at, (at += length))));
    assert.ok(Buffer.concat(pieces.map((piece) => piece.bytes)).equals(bytes) && splitter.isBetweenFrames);
    assert.deepEqual(
      pieces.flatMap(({ control }) => control ?? []),
      frames.filter(({ opcode }) => opcode >= 8).map((each) => ({ ...each })),
    );
  },
);
