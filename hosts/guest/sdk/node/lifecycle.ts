// The hooks by which an agent hears of a resume, a suspend, a cancel or changed secrets.
import http from 'node:http';
import https from 'node:https';
import { createInterface } from 'node:readline';
import * as z from 'zod/mini';
import { call, open, pathOf } from './api.js';

const Resume = z.object({ token: z.string(), counter: z.number(), reason: z.string(), asleepMs: z.number() });
const Notice = z.looseObject({ type: z.string(), ack: z.optional(z.string()) });
const Suspend = z.object({ reason: z.string() });
const Cancel = z.object({ id: z.string(), reason: z.string() });
const Secrets = z.object({ names: z.array(z.string()) });

export type Resume = z.infer<typeof Resume>;
export type Cancel = z.infer<typeof Cancel>;
type Hook<T> = (notice: T) => unknown;

const hooks = new Map<string, Hook<unknown>[]>();
let hookQueue: Promise<unknown> = Promise.resolve();

function hookAdderFor<T>(type: string, schema: z.ZodMiniType<T>): (hook: Hook<T>) => void {
  return (hook) => hooks.set(type, [...(hooks.get(type) ?? []), (notice) => hook(schema.parse(notice))]);
}

/**
 * Adds a hook that runs after every restore, before the next message and before a `wait` returns. It also runs, with
 * the reason `continue`, if the VM runs on after a suspend hook.
 */
export const onResume = hookAdderFor('resume', Resume);
/** Adds a hook that runs before the VM hibernates. The VM waits up to 10 s for it. */
export const onSuspend = hookAdderFor('suspend', Suspend);
/** Adds a hook that runs when the message in progress is cancelled, times out, or is dropped by a fork or a rollback. */
export const onCancel = hookAdderFor('cancel', Cancel);
/** Adds a hook that runs when secrets change while the VM is awake. */
export const onSecrets = hookAdderFor('secrets', Secrets);

/** Settles when the hooks that are queued now have ended. Cancel hooks are not queued. */
export function hooksDone(): Promise<unknown> {
  return hookQueue;
}

/** `serve` calls this to start the hooks. It returns once the supervisor has registered this listener. */
export async function listen(): Promise<void> {
  const input = await open('GET', '/lifecycle');
  createInterface({ input }).on('line', (line) => {
    const notice = Notice.parse(JSON.parse(line));
    if (notice.type === 'resume') closeIdleSockets();
    // A cancel must not wait behind a slow hook.
    if (notice.type === 'cancel') void runHooks(notice);
    else hookQueue = hookQueue.then(() => runHooks(notice));
  });
}

/** A restore cuts every connection to the outside. `fetch` notices by itself, but Node's global HTTP agents do not. */
function closeIdleSockets(): void {
  for (const { freeSockets } of [http.globalAgent, https.globalAgent])
    for (const socket of Object.values(freeSockets).flat()) socket?.destroy();
}

async function runHooks(notice: z.infer<typeof Notice>): Promise<void> {
  for (const hook of hooks.get(notice.type) ?? []) {
    try {
      await hook(notice);
    } catch (error) {
      console.error(`A ${notice.type} hook failed:`, error);
    }
  }
  if (notice.ack !== undefined) await call('POST', pathOf('ack', notice.ack));
}
