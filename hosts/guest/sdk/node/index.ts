// The library for agents: `torpor/agent`. Every guest has it.
import { Journal } from './journal.js';
import { replaceGenerators } from './random.js';

replaceGenerators();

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
