// The timeline: a band of states, and above it a stem for each restore, whose height shows how long that took.
import type { Span, VmDetail } from '../views.js';
import { type Child, dot, element, quiet, styled } from './dom.js';
import { formatDuration, formatTime } from './format.js';

const TICKS = 5;
// The shares of the chart's width that a label needs, so as not to run into its neighbour.
const TIME_WIDTH = 0.07;
const DIGIT_WIDTH = 0.013;

export function chart({ spans, isCut }: VmDetail, nowMs: number): Child[] {
  const first = spans[0];
  const last = spans.at(-1);
  if (!first || !last) return [quiet('It has not run in this range.')];
  const lengthMs = Math.max((last.toMs ?? nowMs) - first.fromMs, 1);
  const positionOf = (ms: number): number => (ms - first.fromMs) / lengthMs;
  const band = spans.map((span) => {
    const width = Math.max(positionOf(span.toMs ?? nowMs) - positionOf(span.fromMs), 0);
    const digits = String(span.restore?.counter ?? '');
    const counter = width > DIGIT_WIDTH * digits.length && digits;
    const piece = element('span', { 'data-state': span.state, title: describe(span, nowMs) }, counter);
    return styled(piece, { left: percent(positionOf(span.fromMs)), width: percent(width) });
  });
  const wakes = spans.flatMap(({ fromMs, restore }) =>
    typeof restore?.wakeMs === 'number' ? [{ left: positionOf(fromMs), wakeMs: restore.wakeMs }] : [],
  );
  const slowestMs = Math.max(1, ...wakes.map(({ wakeMs }) => wakeMs));
  const stems = wakes.map(({ left, wakeMs }, index) => {
    const fitsOnRight = (wakes[index + 1]?.left ?? Infinity) - left > TIME_WIDTH;
    // Near the right edge a label goes left of its stem, where it shares the gap with the previous stem's label.
    const isAtEnd = 1 - left < TIME_WIDTH;
    const fits = isAtEnd ? left - (wakes[index - 1]?.left ?? -1) > 2 * TIME_WIDTH : fitsOnRight;
    const label = fits && element('small', { class: isAtEnd && 'before' }, formatDuration(wakeMs));
    const stem = element('span', { title: formatDuration(wakeMs) }, label);
    return styled(stem, { left: percent(left), height: percent(wakeMs / slowestMs) });
  });
  const ticks = Array.from({ length: TICKS }, (_, index) =>
    index === TICKS - 1 && last.toMs === null
      ? 'now'
      : formatTime(first.fromMs + (lengthMs * index) / (TICKS - 1)),
  );
  const legendEntry = (state: string, text: string): HTMLElement => element('small', {}, dot(state), text);
  return [
    element(
      'div',
      { role: 'img', 'aria-label': 'When it was awake and asleep. The table of generations has the same.' },
      element('div', { class: 'stems' }, ...stems),
      element('div', { class: 'band' }, ...band),
      element('div', { class: 'ticks' }, ...ticks.map((tick) => element('small', {}, tick))),
    ),
    element(
      'div',
      { class: 'legend' },
      legendEntry('awake', 'awake, with its generation'),
      legendEntry('asleep', 'asleep'),
      spans.some(({ state }) => state === 'failed') && legendEntry('failed', 'failed'),
      legendEntry('wake', 'time to restore'),
      isCut && element('small', {}, 'Only its latest changes are shown.'),
    ),
  ];
}

function percent(share: number): string {
  return `${(100 * share).toFixed(3)}%`;
}

function describe({ state, fromMs, toMs, restore }: Span, nowMs: number): string {
  const what = restore ? `Generation ${restore.counter} (${restore.reason}), awake` : state;
  return `${what} from ${formatTime(fromMs)} for ${formatDuration((toMs ?? nowMs) - fromMs)}`;
}
