import { LIMITS, MIB } from './limits.js';

/** How many bytes one VM may have in each stream that all VMs share. `docs/protocol.md` lists them. */
export const BUDGETS = {
  control: 16 * MIB,
  /** Of large messages, with their parts. The number of small ones is limited instead. */
  inbox: 128 * MIB,
  results: 32 * MIB,
  replies: 64 * MIB,
  dead: 64 * MIB,
  chunks: 64 * MIB,
  outbox: 16 * MIB,
  logs: 16 * MIB,
} as const;

/** What a stored message counts for besides its body: its subject, its headers and the server's own bytes. */
export const MESSAGE_OVERHEAD_BYTES = 400;

/** An inbox that is full of messages of this size is still within its budget. */
export const SMALL_MESSAGE_BYTES = LIMITS.messageHeaderBytes;
