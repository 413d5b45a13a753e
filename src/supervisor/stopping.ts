// The handlers that were cancelled and have not ended yet. An agent that sets messages aside asks for the next message
// while a handler runs, and a call names only its message's id. So a message waits for its earlier handler to end, or
// that handler's late answer would count for the new one. Any other agent shows that it has stopped by asking.
import type { SupervisorState } from '../../schemas/guest/supervisor-state.js';
import { LIMITS } from '../../schemas/limits.js';
import { takeOut } from './draft.js';

/** The agent may run handlers side by side from now on. */
export function expectOverlaps({ agent: { process } }: SupervisorState): void {
  if (process) process.stopping ??= [];
}

export function noteStopping({ agent: { process } }: SupervisorState, id: string): void {
  if (process?.stopping) process.stopping = [...process.stopping.slice(-LIMITS.asides), id];
}

export function isStopping({ agent: { process } }: SupervisorState, id: string): boolean {
  return process?.stopping?.includes(id) ?? false;
}

/** False if no cancelled handler of that message was left. */
export function noteStopped({ agent: { process } }: SupervisorState, id: string): boolean {
  return takeOut(process?.stopping ?? [], (other) => other === id).length > 0;
}
