// The library for agents: `torpor/agent`. Every guest has it.
// In a guest, importing it patches `Math.random` and node:crypto's `randomUUID` and `randomInt`, so that forks of a VM
// do not draw the same values. The patches are in hosts/guest/startup/node/.
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { AgentActions } from './actions.js';

// A guest's Node has loaded the patches already, unless the command that started it replaced NODE_OPTIONS.
const PRELOAD = '/run/system/torpor/startup/preload.cjs';
if (existsSync(PRELOAD)) createRequire(PRELOAD)(PRELOAD);

/**
 * These work outside a message too. This `effect()` runs once per name for the VM's whole life, whereas
 * `message.effect()` runs once per name and message.
 */
export const { effect, setTimer, deleteTimer, publish, spawn, fork, deleteChild, post } = new AgentActions();

export { AgentError, generation, secret } from './api.js';
export type { Body } from './api.js';
export { timers } from './actions.js';
export type { EffectOptions, Schedule, Timer, Verdict } from './actions.js';
export { onCancel, onResume, onSecrets, onSuspend } from './lifecycle.js';
export type { Cancel, Resume } from './lifecycle.js';
export type { Message, Sender, Waited } from './message.js';
export { CallError } from './other-agents.js';
export type { Answer, ChildOptions, Posted } from './other-agents.js';
export { hold, serve, sleep } from './serve.js';
export type { Handler } from './serve.js';
