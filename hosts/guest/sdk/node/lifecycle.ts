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
let running: Promise<unknown> = Promise.resolve();

function hookFor<T>(type: string, schema: z.ZodMiniType<T>): (hook: Hook<T>) => void {
  return (hook) => hooks.set(type, [...(hooks.get(type) ?? []), (notice) => hook(schema.parse(notice))]);
}

/** Runs after every restore, before the next message and before a `wait` returns. */
export const onResume = hookFor('resume', Resume);
/** Runs before the VM hibernates. It has 10 s. */
export const onSuspend = hookFor('suspend', Suspend);
export const onCancel = hookFor('cancel', Cancel);
/** Runs when secrets change while the VM is awake. */
export const onSecrets = hookFor('secrets', Secrets);

/** Settles when no hook is running. */
export function hooksDone(): Promise<unknown> {
  return running;
}

/** Returns once the supervisor has this listener. */
export async function listen(): Promise<void> {
  const input = await open('GET', '/lifecycle');
  createInterface({ input }).on('line', (line) => {
    const notice = Notice.parse(JSON.parse(line));
    if (notice.type === 'resume') refresh();
    // A cancel must not wait behind a slow hook.
    if (notice.type === 'cancel') void run(notice);
    else running = running.then(() => run(notice));
  });
}

/** The supervisor has cut every connection to the outside, and `fetch` notices that by itself. */
function refresh(): void {
  for (const { freeSockets } of [http.globalAgent, https.globalAgent])
    for (const socket of Object.values(freeSockets).flat()) socket?.destroy();
}

async function run(notice: z.infer<typeof Notice>): Promise<void> {
  for (const hook of hooks.get(notice.type) ?? []) {
    try {
      await hook(notice);
    } catch (error) {
      console.error(`A ${notice.type} hook failed:`, error);
    }
  }
  if (notice.ack !== undefined) await call('POST', pathOf('ack', notice.ack));
}
