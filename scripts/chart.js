// Draws the chart of docs/performance.md: torpor bench --json | node scripts/chart.js > docs/wakes.svg
import { json } from 'node:stream/consumers';

const [WIDTH, LEFT, BARS, ROW] = [760, 250, 440, 30];
const PHASES = [
  ['Load', 'Load', '#4477aa'],
  ['Handshake', 'Handshake', '#66ccee'],
  ['Deliver', 'Thaw and answer', '#228833'],
  ['Own', 'Bus and worker', '#ee6677'],
];
const WHOLE = ['node', 'python', 'http'].flatMap((agent) => [`${agent}FloorMs`, `${agent}WakeMs`]);

const { machine, measures } = await json(process.stdin);
const find = (id) => measures.find((measure) => measure.id === id);
const rows = WHOLE.map(find).filter(Boolean);
if (rows.length === 0) throw new Error('This run has no wakes. Run the part "wake".');
const scale = BARS / Math.max(...rows.map(({ p50 }) => p50));
const text = (x, y, words, anchor = 'start') =>
  `<text x="${x.toFixed(0)}" y="${y}" text-anchor="${anchor}">${words}</text>`;
const box = (x, y, width, height, fill) =>
  `<rect x="${x.toFixed(1)}" y="${y}" width="${width.toFixed(1)}" height="${height}" fill="${fill}"/>`;

/** The medians of the phases need not add up to that of the whole, so they are drawn as shares of it. */
function bar({ id, name, p50 }, index) {
  const y = 44 + index * ROW;
  const phases = PHASES.map(([phase, , fill]) => [
    id === 'nodeWakeMs' ? find(`wake${phase}Ms`).p50 : 0,
    fill,
  ]);
  const sumMs = phases.reduce((sum, [ms]) => sum + ms, 0);
  const shares = sumMs > 0 ? phases.map(([ms, fill]) => [ms / sumMs, fill]) : [[1, '#bbb']];
  let x = LEFT;
  const boxes = shares.map(([share, fill]) => {
    const width = share * p50 * scale;
    x += width;
    return box(x - width, y, width, 20, fill);
  });
  return [text(LEFT - 8, y + 15, name, 'end'), ...boxes, text(x + 6, y + 15, `${p50.toFixed(0)} ms`)];
}

const height = 84 + rows.length * ROW;
const legend = PHASES.flatMap(([, name, fill], index) => [
  box(110 + index * 155, height - 29, 12, 12, fill),
  text(128 + index * 155, height - 18, name),
]);
console.log(
  [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" font-family="sans-serif" font-size="13">`,
    box(0, 0, WIDTH, height, '#fff'),
    text(
      WIDTH / 2,
      24,
      `Wakes at p50, ${machine.driver} ${machine.emulated ? 'emulated' : 'on KVM'}`,
      'middle',
    ),
    ...rows.flatMap(bar),
    ...legend,
    '</svg>',
  ].join('\n'),
);
