// Shows the steps of the set-up while they run, several at a time, and runs their programs.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setPriority } from 'node:os';
import { clearScreenDown, moveCursor } from 'node:readline';
import { createInterface } from 'node:readline/promises';

const { stderr } = process;
const REDRAW_MS = 250;
/** When stderr is not a terminal, a line of progress is printed at least this often. */
const LONGEST_SILENCE_MS = 10_000;
const QUOTED_LINES = 20;

const stop = new AbortController();
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => stop.abort());
/** Aborted by Ctrl-C. */
export const interrupted = stop.signal;

const running = new Set();
let drawnLines = 0;
let saidAtMs = performance.now();

setInterval(() => {
  if (stderr.isTTY) draw();
  else if (running.size > 0 && performance.now() - saidAtMs > LONGEST_SILENCE_MS)
    say([...running].map(lineOf).join('\n'));
}, REDRAW_MS).unref();

/** Prints text above the progress display, which is erased and redrawn. */
export function say(text) {
  erase();
  stderr.write(`${text}\n`);
  saidAtMs = performance.now();
}

/** Runs `work`, which says what it is doing by calling its argument. A step that never calls it is not shown. */
export async function step(title, work) {
  interrupted.throwIfAborted();
  const shown = { title, startMs: performance.now() };
  const report = (detail) => {
    shown.detail = detail;
    if (running.has(shown)) return;
    running.add(shown);
    if (!stderr.isTTY) say(lineOf(shown));
  };
  let outcome = 'not done';
  try {
    const result = await work(report);
    outcome = 'done';
    return result;
  } finally {
    if (running.delete(shown)) say(lineOf({ ...shown, detail: outcome }));
  }
}

/**
 * Runs a program, and fails with the end of what it printed. A step that nothing waits for yet runs `inBackground`,
 * and so leaves the cores to the others.
 */
export async function run([file, ...args], { onLine = () => {}, inBackground = false, ...options } = {}) {
  const child = spawn(file, args, { stdio: ['ignore', 'pipe', 'pipe'], signal: interrupted, ...options });
  if (inBackground && child.pid) setPriority(child.pid, 19);
  const lines = [];
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on('line', (line) => {
      if (lines.push(line) > QUOTED_LINES) lines.shift();
      onLine(line);
    });
  }
  const [code] = await once(child, 'close');
  if (code !== 0) throw new Error(`"${[file, ...args].join(' ')}" failed:\n${lines.join('\n')}`);
}

function lineOf({ title, startMs, detail }) {
  const seconds = String(Math.round((performance.now() - startMs) / 1000));
  return `[${seconds.padStart(3)} s] ${title}${detail ? `: ${detail}` : ''}`;
}

function draw() {
  erase();
  // A line that wraps could not be erased.
  for (const shown of running) stderr.write(`${lineOf(shown).slice(0, (stderr.columns || 80) - 1)}\n`);
  drawnLines = running.size;
}

function erase() {
  if (drawnLines === 0) return;
  moveCursor(stderr, 0, -drawnLines);
  clearScreenDown(stderr);
  drawnLines = 0;
}
