// The library for agents: `torpor/agent`. Every guest has it.
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Journal } from './journal.js';

// A guest's Node has loaded this already, unless the command that started it replaced NODE_OPTIONS.
const PRELOAD = '/run/system/torpor/startup/preload.cjs';
if (existsSync(PRELOAD)) createRequire(PRELOAD)(PRELOAD);

/** These need no message. An effect's name then holds for the VM's whole life. */
export const { effect, setTimer, deleteTimer, publish } = new Journal();

export { AgentError, generation, secret } from './api.js';
export type { Body } from './api.js';
export { timers } from './journal.js';
export type { EffectOptions, Schedule, Timer, Verdict } from './journal.js';
export { onCancel, onResume, onSecrets, onSuspend } from './lifecycle.js';
export type { Cancel, Resume } from './lifecycle.js';
export type { Message, Waited } from './message.js';
export { hold, serve, sleep } from './serve.js';
export type { Handler } from './serve.js';
