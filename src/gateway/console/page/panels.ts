// Renders the chosen VM's summary, its table of generations and its family tree.
import { type Family, shareAsleep, type VmDetail } from '../views.js';
import { type Child, chips, dot, element, linkTo, nameAndState, quiet, styled } from './dom.js';
import { formatDuration, formatTime, median } from './format.js';

const MAX_ROWS = 100;
const MAX_INDENT = 12;
const NONE = '–';

export function summary(vm: VmDetail, nowMs: number): Child[] {
  const { name, state, template, createdAt, host, parent, verdict, spans } = vm;
  const share = shareAsleep(spans, nowMs);
  const wakes = spans.flatMap(({ restore }) => (restore?.reason === 'wake' ? [restore.wakeMs] : []));
  const medianMs = median(wakes);
  const figure = (label: string, value: string): HTMLElement =>
    element('div', { class: 'card' }, element('dt', {}, label), element('dd', {}, value));
  const badge = element('span', { class: 'state' }, dot(state), state);
  const origin = `${template} · created ${formatTime(Date.parse(createdAt))}${host === null ? '' : ` · on ${host}`}`;
  const forkedFrom = parent === null ? [] : [' · forked from ', linkTo(parent, false, parent)];
  const score = verdict?.score !== undefined && `, score ${verdict.score}`;
  const reason = verdict?.reason && `. ${verdict.reason}`;
  return [
    element('div', { class: 'title' }, element('h2', {}, name), badge, chips(vm.labels)),
    element('p', { class: 'quiet' }, origin, ...forkedFrom),
    verdict && element('p', { class: 'verdict' }, `Verdict: ${verdict.verdict}`, score, reason),
    vm.error && element('p', { class: 'error' }, vm.error),
    element(
      'dl',
      {},
      figure('Time asleep', share === undefined ? NONE : `${(100 * share).toFixed(1)}%`),
      figure('Wakes', String(wakes.length)),
      figure('Median wake', medianMs === undefined ? NONE : formatDuration(medianMs)),
      figure('Generation', String(vm.generation ?? NONE)),
    ),
  ];
}

export function generations({ spans }: VmDetail, nowMs: number): Child[] {
  const all = spans.flatMap(({ restore, ...span }) => (restore ? [{ ...span, ...restore }] : []));
  if (all.length === 0) return [quiet('None began in this range.')];
  const latest = all.slice(-MAX_ROWS).reverse();
  const rows = latest.map(({ counter, token, reason, host, wakeMs, fromMs, toMs, endedBy }) => {
    const restoredIn = wakeMs === null ? NONE : formatDuration(wakeMs);
    const awakeFor = formatDuration((toMs ?? nowMs) - fromMs);
    const texts = [String(counter), reason, formatTime(fromMs), restoredIn, awakeFor, endedBy ?? NONE];
    const code = element('code', { title: token }, token.slice(0, 8));
    const cells = [...texts, code].map((content) => element('td', {}, content));
    return element('tr', { title: `On ${host}` }, ...cells);
  });
  const headings = ['#', 'Reason', 'Began', 'Restored in', 'Awake for', 'Ended by', 'Token'];
  const head = element('tr', {}, ...headings.map((heading) => element('th', { scope: 'col' }, heading)));
  return [
    element('table', {}, element('thead', {}, head), element('tbody', {}, ...rows)),
    all.length > MAX_ROWS && quiet(`The latest ${MAX_ROWS} of ${all.length}.`),
  ];
}

export function family({ nodes, more }: Family): Child[] {
  const rows = nodes.map(({ name, state, depth, isChosen }) => {
    const cells = nameAndState(name, state);
    // A deleted VM gets no link, because its name may be another VM's by now.
    const row =
      state === 'deleted' ? element('div', { class: 'row' }, ...cells) : linkTo(name, isChosen, ...cells);
    const item = element('li', { 'aria-level': String(depth + 1), class: depth > 0 && 'fork' }, row);
    return styled(item, { '--depth': String(Math.min(depth, MAX_INDENT)) });
  });
  return [
    element('ul', { class: 'rows tree' }, ...rows),
    more === null && quiet('The rest of this family is still being read.'),
    more !== null && more > 0 && quiet(`And ${more} more.`),
    more === 0 && nodes.length === 1 && quiet('It has no forks.'),
  ];
}
