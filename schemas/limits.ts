const KIB = 1024;
export const MIB = 1024 * KIB;

/** The limits that users meet. `docs/protocol.md` lists them. */
export const LIMITS = {
  commandBytes: 512 * KIB,
  /** `command`, `env` and `labels` together, as JSON. They are rewritten with each change of the record. */
  optionsBytes: 128 * KIB,
  /** With its headers. This is nats-server's default `max_payload`. */
  messageBytes: MIB,
  /** Half of what Node's HTTP client accepts, so that an ordinary agent can read any message. */
  messageHeaderBytes: 8 * KIB,
  /** Leaves room for our headers. */
  replyBytes: MIB - 4 * KIB,
  /** For each of stdout and stderr in a stored result. */
  execOutputBytes: 256 * KIB,
  /** One piece of a live exec's input or output. */
  livePieceBytes: 128 * KIB,
  inboxMessages: 10_000,
  queuedCommands: 1000,
  /** Running execs and waiting evicts, for one VM. */
  pendingCommands: 32,
  networkEntries: 64,
  pageItems: 500,
  errorCharacters: 2000,
  outcomeDays: 7,
} as const;
