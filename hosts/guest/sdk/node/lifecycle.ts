// The hooks by which an agent hears of a resume, a suspend, a cancel or changed secrets. The library listens only for
// the notices that have a hook, so a wake with no resume hook costs no round trip.
import { createRequire } from 'node:module';
import { StringDecoder } from 'node:string_decoder';
import { call, openStream, pathOf } from './api.js';

export interface Resume {
  token: string;
  counter: number;
  reason: string;
  asleepMs: number;
}
export interface Cancel {
  id: string;
  reason: string;
}
interface Notices {
  resume: Resume;
  suspend: { reason: string };
  cancel: Cancel;
  secrets: { names: string[] };
}
type Type = keyof Notices;
type Hook<T> = (notice: T) => unknown;

const hooks = new Map<Type, Hook<unknown>[]>();
let hookQueue: Promise<unknown> = Promise.resolve();
/** The hooks that are queued, and the listeners that are being opened. */
const unfinished = { hooks: new Set<Promise<unknown>>(), listeners: new Set<Promise<unknown>>() };
let isListening = false;

function hookAdderFor<T extends Type>(type: T): (hook: Hook<Notices[T]>) => void {
  return (hook) => {
    if (isListening && !hooks.has(type)) track(unfinished.listeners, listenFor([type]));
    hooks.set(type, [...(hooks.get(type) ?? []), hook as Hook<unknown>]);
  };
}

/**
 * Adds a hook that runs after every restore, before the next message and before a `wait` returns. It also runs, with
 * the reason `continue`, if the VM runs on after a suspend hook.
 */
export const onResume = hookAdderFor('resume');
/** Adds a hook that runs before the VM hibernates. The VM waits up to 10 s for it. */
export const onSuspend = hookAdderFor('suspend');
/** Adds a hook that runs when the message in progress is cancelled, times out, or is dropped by a fork or a rollback. */
export const onCancel = hookAdderFor('cancel');
/** Adds a hook that runs when secrets change while the VM is awake. */
export const onSecrets = hookAdderFor('secrets');

/** Calls `next` when the hooks that are queued now have ended. Cancel hooks are not queued. */
export function afterHooks(next: () => void): void {
  after(unfinished.hooks, next);
}

/** Calls `next` when the hooks that were added since `listen` are in force. */
export function afterListening(next: () => void): void {
  after(unfinished.listeners, next);
}

function after(work: Set<Promise<unknown>>, next: () => void): void {
  if (work.size === 0) next();
  else void Promise.all(work).then(next);
}

function track(work: Set<Promise<unknown>>, promise: Promise<unknown>): void {
  work.add(promise);
  void promise.then(() => work.delete(promise));
}

/** `serve` calls this to start the hooks. It returns once the supervisor has registered the listener. */
export function listen(): Promise<void> {
  isListening = true;
  return listenFor([...hooks.keys(), 'disconnect']);
}

function listenFor(types: string[]): Promise<void> {
  const decoder = new StringDecoder();
  let rest = '';
  return openStream('/lifecycle', { only: types.join() }, (bytes) => {
    const lines = (rest + decoder.write(bytes)).split('\n');
    rest = lines.pop() ?? '';
    for (const line of lines) {
      const { type, ack, ...notice } = JSON.parse(line) as { type: Type; ack?: string };
      if (type === 'resume') closeIdleSockets();
      const run = (): Promise<void> => runHooks(types.includes(type) ? type : undefined, notice, ack);
      // A cancel must not wait behind a slow hook.
      if (type === 'cancel') void run();
      else track(unfinished.hooks, (hookQueue = hookQueue.then(run)));
    }
  });
}

/** A restore cuts every connection to the outside. `fetch` notices by itself, but Node's global HTTP agents do not. */
function closeIdleSockets(): void {
  for (const name of ['http', 'https']) {
    // Only a program that has loaded one of these modules can have its sockets, and to load one takes long.
    if (!(process as { moduleLoadList?: string[] }).moduleLoadList?.includes(`NativeModule ${name}`))
      continue;
    const { globalAgent } = createRequire('/')(name) as typeof import('node:http');
    for (const socket of Object.values(globalAgent.freeSockets).flat()) socket?.destroy();
  }
}

async function runHooks(type: Type | undefined, notice: object, ack: string | undefined): Promise<void> {
  for (const hook of (type && hooks.get(type)) ?? []) {
    try {
      await hook(notice);
    } catch (error) {
      console.error(`A ${type ?? ''} hook failed:`, error);
    }
  }
  // The next message comes only after this, so nothing needs to wait for its response.
  if (ack !== undefined) call('POST', pathOf('ack', ack)).catch(console.error);
}
