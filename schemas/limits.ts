const KIB = 1024;
export const MIB = 1024 * KIB;

/** The limits that users meet. `docs/protocol.md` lists them. */
export const LIMITS = {
  commandBytes: 512 * KIB,
  /** How deeply arrays and objects may nest, in any JSON or YAML that a user or a guest supplies. */
  depth: 256,
  /** The most values in one command, request or YAML file. Each object, array, text and number is a value. */
  values: 50_000,
  webhookValues: 4_000_000,
  /** The most aliases and anchors in one file. The time to resolve them grows with the square of their number. */
  yamlAliases: 5000,
  /** The size of a file of settings, such as a template's, a gateway's or the list of secrets. */
  settingsBytes: 512 * KIB,
  /** `command`, `env` and `labels` together, as JSON. They are rewritten with each change of the record. */
  optionsBytes: 128 * KIB,
  /** One message with its headers. This is nats-server's default `max_payload`. */
  messageBytes: MIB,
  /** A message that is sent in parts. It fits a webhook of 25 MiB in base64. */
  largeMessageBytes: 36 * MIB,
  partBytes: 512 * KIB,
  /** Half of what Node's HTTP client accepts, so that an ordinary agent can read any message. */
  messageHeaderBytes: 8 * KIB,
  /** An agent's reply. The rest of a message is left for Torpor's headers. */
  replyBytes: MIB - 4 * KIB,
  /** How much of stdout, and again of stderr, a stored result holds. */
  execOutputBytes: 256 * KIB,
  /** One piece of a live exec's input or output. */
  livePieceBytes: 128 * KIB,
  /** Background processes that run in one VM. The same number of ended processes is remembered. */
  processes: 64,
  /** How much of each background process's latest output the guest keeps. */
  processOutputBytes: MIB,
  processCommandCharacters: 1000,
  /** Forks that one call may make. */
  forks: 256,
  /** Calls of `vm.fork` on one VM that have no result yet, or whose snapshots are not stored yet. */
  unfinishedForks: 256,
  inboxMessages: 10_000,
  queuedCommands: 1000,
  /** Running execs and waiting evicts, for one VM. */
  pendingCommands: 32,
  /** Open tunnels to one VM. */
  tunnels: 64,
  /** How many of those may be for links, so that visitors cannot lock out the VM's other clients. */
  linkTunnels: 48,
  /** One VM's links that have not expired. */
  links: 100,
  chunkBytes: 128 * KIB,
  /** Chunks that one attempt at a message may stream. */
  chunks: 100_000,
  chunkTotalBytes: 16 * MIB,
  outboxBytes: 128 * KIB,
  /** An agent's calls that wait for the host at one time. */
  openRequests: 64,
  /** Open connections to the agent's socket. More wait to be accepted. */
  agentConnections: 4096,
  /** Open calls of `GET /lifecycle`. */
  listeners: 256,
  /** Calls of `GET /reply` that wait for a replay to go on. They are all answered at once, each with up to 1 MiB. */
  replyReaders: 8,
  /** The keys of timers and signals that one attempt at a message may use. */
  keysPerAttempt: 10_000,
  /** The messages that one agent may have set aside. */
  asides: 100,
  /** A message from one agent to another. */
  postBytes: 512 * KIB,
  /** The answers that one message may wait for at a time. */
  awaitedAnswers: 256,
  /** How many messages between agents may follow from each other. */
  callHops: 64,
  holds: 64,
  holdMs: 3_600_000,
  timers: 64,
  timerBytes: 8 * KIB,
  timerLeastMs: 1000,
  /** A signal's data, as JSON. */
  signalBytes: 16 * KIB,
  /** Signals that no wait has taken. It also limits the ended waits that are in no stored snapshot yet. */
  signals: 1000,
  /** Effects of one VM. A family's shared effects have a separate limit of the same size. */
  effects: 10_000,
  effectResultBytes: 32 * KIB,
  /** A VM's effect results that are larger than this may total `largeResultsBytes`. */
  smallResultBytes: KIB,
  largeResultsBytes: 16 * MIB,
  secrets: 32,
  secretBytes: 32 * KIB,
  logPieceCharacters: 16 * KIB,
  logPieces: 2000,
  keptSnapshots: 100,
  /** The bus keeps the signing keys of this many of each user's latest connections. */
  userKeys: 10_000,
  /** How much of a command line or a path an event records. */
  recordedCharacters: 4096,
  networkEntries: 64,
  pageItems: 500,
  errorCharacters: 2000,
  /** How long results and replies are kept, and so how long a repeated request id gets its first outcome. */
  outcomeDays: 7,
} as const;
