import type { Facts } from '../../../src/lifecycle/next-step.js';

/** When the agent last worked, and how much of its work no snapshot has. These set the timers. */
export class Activity {
  activeAtMs = performance.now();
  unsaved: Facts['unsaved'];

  restored(): void {
    this.activeAtMs = performance.now();
    this.unsaved = undefined;
  }

  worked(messages = 0): void {
    this.activeAtMs = performance.now();
    this.unsaved = {
      sinceMs: this.unsaved?.sinceMs ?? this.activeAtMs,
      messages: (this.unsaved?.messages ?? 0) + messages,
    };
  }

  /** Work that a capture caught goes on to change the VM. */
  stillWorking(): void {
    this.unsaved ??= { sinceMs: performance.now(), messages: 0 };
  }

  captured(): void {
    this.unsaved = undefined;
  }
}
