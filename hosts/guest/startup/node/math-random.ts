// Replaces `Math.random`, because V8's generator cannot be reseeded. This xoshiro128** is reseeded after each restore.
// It also patches node:vm, so that new contexts get the same generator.
import { randomFillSync } from 'node:crypto';
import vm from 'node:vm';
import { restores } from './restores.js';

/** With one of these V8 flags the program has asked for repeatable numbers, so nothing is replaced. */
const SEED_FLAG = /^--?(random[-_]seed(?!=0$)|predictable$)/;
/** Each `vm` context has its own `Math`. If the program has replaced `Math.random` there, its function stays. */
const INSTALL_SOURCE = `(draw) => {
  if (/\\[native code]/.test(Math.random)) Math.random = { random: () => draw() }.random;
}`;

const fill = randomFillSync;
const state = new Int32Array(4);
let restoresAtSeed = -1;

export function replaceMathRandom(): void {
  if (process.execArgv.some((flag) => SEED_FLAG.test(flag))) return;
  if (String(Math.random).includes('[native code]')) Math.random = random;
  replaceInNewContexts();
}

const random = (): number => {
  const restoreCount = restores();
  if (restoreCount !== restoresAtSeed) {
    fill(state);
    restoresAtSeed = restoreCount;
  }
  // 27 bits and 26 bits make the 53 that a double holds.
  return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
};

function next(): number {
  const a = state[0] ?? 0;
  const b = state[1] ?? 0;
  const c = (state[2] ?? 0) ^ a;
  const d = (state[3] ?? 0) ^ b;
  state[0] = a ^ d;
  state[1] = b ^ c;
  state[2] = c ^ (b << 9);
  state[3] = rotate(d, 11);
  return Math.imul(rotate(Math.imul(b, 5), 7), 9);
}

function rotate(word: number, bits: number): number {
  return (word << bits) | (word >>> (32 - bits));
}

function replaceInNewContexts(): void {
  const { prototype } = vm.Script;
  const runInContext = Reflect.get(prototype, 'runInContext');
  const patched = new WeakSet<object>();
  let script: vm.Script | undefined;
  const install = (context: unknown): unknown => {
    if (typeof context !== 'object' || context === null || patched.has(context)) return context;
    try {
      script ??= new vm.Script(INSTALL_SOURCE);
      (runInContext.call(script, context) as (draw: () => number) => void)(random);
      patched.add(context);
    } catch {
      // Either the object is not a context, which Node reports next, or the program has removed its `Math`.
    }
    return context;
  };
  vm.createContext = new Proxy(vm.createContext, {
    apply: (create, self, args) => install(Reflect.apply(create, self, args)),
  });
  // The `runInNewContext` functions make their context privately, and then call `runInContext`.
  prototype.runInContext = new Proxy(runInContext, {
    apply(run, self, args): unknown {
      install(args[0]);
      return Reflect.apply(run, self, args);
    },
  });
}
