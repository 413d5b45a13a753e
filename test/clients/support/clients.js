// Gives the tests each client under the names of the TypeScript SDK. The Python ones run behind bridge.py, so a test
// awaits every call, even one that TypeScript answers at once, and reads a property that changes with `current`.
import { AsyncLocalStorage } from 'node:async_hooks';
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { Writable } from 'node:stream';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import * as typescript from 'torpor';
import { providePython, PYTHON_ENV } from '../../../scripts/python.js';

const BRIDGE = fileURLToPath(new URL('bridge.py', import.meta.url));
const REMOTE = Symbol('the number of a Python object');
const python = await providePython();
const bridges = ['sync', 'async'].map(startBridge);
after(() => bridges.forEach(({ stop }) => stop()));

const SDKS = { TypeScript: typescript, 'sync Python': bridges[0].sdk, 'async Python': bridges[1].sdk };

/** Runs one test with each client's module, which has `connect`. */
export function testSdks(title, run) {
  for (const [name, sdk] of Object.entries(SDKS))
    test(`${name}: ${title}`, { timeout: 240_000 }, (t) => run(sdk, t));
}

/** Runs one test with each client, connected to the world's bus. */
export function testClients(world, title, run) {
  testSdks(title, async (sdk, t) => {
    const client = await sdk.connect({ url: world.url });
    try {
      await run(client, { sdk, t });
    } finally {
      await client.close();
    }
  });
}

export function current(object, property) {
  return REMOTE in object ? object.$get(property) : object[property];
}

export async function all(iterable) {
  const items = [];
  for await (const item of await iterable) items.push(item);
  return items;
}

function startBridge(mode) {
  const env = { ...process.env, ...PYTHON_ENV };
  const child = spawn(python, [BRIDGE, mode], { env, stdio: ['pipe', 'pipe', 'inherit'] });
  const [calls, functions] = [[], []];
  const callback = new AsyncLocalStorage();
  const write = (message) => child.stdin.write(`${JSON.stringify(message)}\n`);
  const invoke = (target, method, args) =>
    new Promise((resolve, reject) => {
      write({
        id: calls.push({ resolve, reject }) - 1,
        target,
        method,
        args: encode(args),
        within: callback.getStore(),
      });
    });
  const remote = (number, methods) => ({
    [REMOTE]: number,
    ...Object.fromEntries(
      [...methods, '$get'].map((name) => [name, (...args) => invoke(number, name, args)]),
    ),
  });

  function encode(value) {
    if (typeof value === 'function') return { $function: functions.push(value) - 1 };
    if (!(value instanceof Object)) return value;
    if (REMOTE in value) return { $object: value[REMOTE] };
    if (value instanceof Error) return value.message;
    if (value instanceof Date) return { $date: value.toISOString() };
    if (value instanceof Uint8Array) return { $bytes: Buffer.from(value).toString('base64') };
    if (value instanceof Writable) return { $sink: functions.push((data) => void value.write(data)) - 1 };
    return mapValues(value, encode);
  }

  function decode(value) {
    if (!(value instanceof Object)) return value;
    if ('$bytes' in value) return Buffer.from(value.$bytes, 'base64');
    if ('$iterator' in value)
      return { [REMOTE]: value.$iterator, [Symbol.asyncIterator]: () => iterate(value) };
    if ('$object' in value) return { ...decode(value.fields), ...remote(value.$object, value.methods) };
    if ('$error' in value)
      return Object.assign(new Error(), decode(value.fields), { [REMOTE]: value.$error });
    return mapValues(value, decode);
  }

  async function* iterate({ $iterator }) {
    try {
      for (let item; (item = await invoke($iterator, '$next', [])) !== null;) yield item;
    } finally {
      await invoke($iterator, '$return', []);
    }
  }

  async function hear({ id, function: number, args, value, thrown }) {
    if (number === undefined)
      return thrown ? calls[id].reject(decode(thrown)) : calls[id].resolve(decode(value));
    try {
      write({ id, value: encode(await callback.run(id, functions[number], ...decode(args))) });
    } catch (error) {
      write({ id, thrown: encode(error) });
    }
  }

  createInterface({ input: child.stdout }).on('line', (line) => void hear(JSON.parse(line)));
  child.on('exit', () => calls.forEach(({ reject }) => reject(new Error('The bridge has ended.'))));
  child.stdin.on('error', () => undefined);
  return { sdk: remote(0, ['connect', 'loopJudge', 'modelJudge']), stop: () => child.stdin.end() };
}

function mapValues(value, change) {
  if (Array.isArray(value)) return value.map(change);
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, change(each)]));
}
