// `torpor try` preloads this into a Node agent, so that the agent can import `torpor/agent` without having installed it.
import { register, type ResolveHook } from 'node:module';
import { isMainThread } from 'node:worker_threads';

export const resolve: ResolveHook = (specifier, context, next) =>
  specifier === 'torpor/agent'
    ? { url: new URL('../../guest/libraries/node/agent.cjs', import.meta.url).href, shortCircuit: true }
    : next(specifier, context);

// Hooks run in a thread of their own, which loads this file again.
if (isMainThread) register(import.meta.url);
