// Compares `keepalive: auto` with fixed windows, on generated traces. It runs the real decision, and no VM.
import { afterMessage, autoKeepaliveMs, cycleCostMs } from '../dist/src/lifecycle/keepalive.js';

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const [AGENTS, DAYS, TURN_MS] = [200, 14, 2 * SECOND];
const COST = { captureMs: 500, wakeMs: 500 };
const WINDOWS = { '1s': SECOND, '30s': 30 * SECOND, '2m': 2 * MINUTE, '5m': 5 * MINUTE, auto: undefined };

let state = 1;
const uniform = () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
const exponential = (mean) => -mean * Math.log(uniform());
const logUniform = (least, most) => least * (most / least) ** uniform();

/** Each makes one agent: a function from the time of an answer to the gap before the next message. */
const TRACES = {
  bursty() {
    const paceMs = logUniform(2 * SECOND, MINUTE);
    return () => exponential(uniform() < 0.9 ? paceMs : 2 * HOUR);
  },
  overnight() {
    const paceMs = logUniform(10 * SECOND, 10 * MINUTE);
    return (nowMs) => (nowMs % DAY < 9 * HOUR ? exponential(paceMs) : HOUR - (nowMs % HOUR));
  },
};

function generate(makeAgent) {
  const [nextGap, gapsMs] = [makeAgent(), []];
  for (let nowMs = 0; nowMs < DAYS * DAY; nowMs += gapsMs.at(-1) + TURN_MS) gapsMs.push(nextGap(nowMs));
  return gapsMs;
}

function play(agents, fixedMs) {
  let [idleMs, wakes] = [0, 0];
  for (const gapsMs of agents) {
    let rhythm = { ...COST, gapsMs: [], quietSinceMs: 0 };
    for (const gapMs of gapsMs) {
      const windowMs = fixedMs ?? autoKeepaliveMs(rhythm);
      idleMs += Math.min(gapMs, windowMs);
      wakes += Number(gapMs > windowMs);
      const arrivedMs = rhythm.quietSinceMs + gapMs;
      rhythm = afterMessage(rhythm, arrivedMs, arrivedMs + TURN_MS);
    }
  }
  const daily = (total) => Math.round(total / AGENTS / DAYS);
  return {
    'idle minutes': daily(idleMs / MINUTE),
    wakes: daily(wakes),
    cost: daily((idleMs + wakes * cycleCostMs(COST)) / MINUTE),
  };
}

for (const [name, makeAgent] of Object.entries(TRACES)) {
  const agents = Array.from({ length: AGENTS }, () => generate(makeAgent));
  console.log(`${name}, for one agent and day`);
  console.table(
    Object.fromEntries(Object.entries(WINDOWS).map(([label, fixedMs]) => [label, play(agents, fixedMs)])),
  );
}
