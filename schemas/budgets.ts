import { LIMITS, MIB } from './limits.js';

/** How many bytes one VM may have in each stream that all VMs share. `docs/protocol.md` lists them. */
export const BUDGETS = {
  control: 16 * MIB,
  /** Only large messages and their parts count here. Small ones are limited by number. */
  inbox: 128 * MIB,
  results: 32 * MIB,
  replies: 64 * MIB,
  dead: 64 * MIB,
  chunks: 64 * MIB,
  outbox: 16 * MIB,
  logs: 16 * MIB,
} as const;

/** Added to each stored message's size, for its subject, its headers and the server's own bytes. */
export const MESSAGE_OVERHEAD_BYTES = 400;

/** Messages up to this size are limited by number only: an inbox that is full of them is still within its budget. */
export const SMALL_MESSAGE_BYTES = LIMITS.messageHeaderBytes;
