// Tracks the handlers that were cancelled and have not answered yet. A rollback can cancel a handler and then deliver
// its message again. An answer names only the message's id, so the old handler's answer would count for the new run.
// So the message is held back until the old handler has answered. Only an agent that sets messages aside needs this,
// because any other asks for its next message only after its handler has ended.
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
