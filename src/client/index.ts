// Everything that the package `torpor` exports.
export { type ErrorBody, type ErrorCode, TorporError } from '../../schemas/errors.js';
export type { ExecOutput } from '../../schemas/commands/results.js';
export type {
  CommandBody,
  CommandSubject,
  CommandResult as CallResult,
} from '../../schemas/commands/table.js';
export type {
  CloudEvent,
  EventKind,
  KnownEvent,
  TorporEvent,
  UnknownEvent,
} from '../../schemas/events/events.js';
export type { Process, Signal } from '../../schemas/guest/processes.js';
export type { OutboundLetter } from '../../schemas/records/gateway.js';
export type { Host } from '../../schemas/records/hosts.js';
export type {
  Routing as WebhookRouting,
  WebhookAnswer,
  WebhookDelivery,
} from '../../schemas/records/webhook-log.js';
export type { Effect } from '../../schemas/values/effects.js';
export type { Timer } from '../../schemas/values/timers.js';
export type {
  Fork,
  Generation,
  Kept,
  Letter,
  Link,
  LogPiece,
  Loss,
  NewLink,
  Snapshot,
  Template,
  Vm,
  VmState,
} from '../../schemas/values/views.js';
export type { UrlOptions } from './calls/links.js';
export { connect } from './client.js';
export type {
  ConnectOptions,
  CreateOptions,
  RestoreOptions,
  ExecOptions,
  HandleOptions,
  LiveExecOptions,
  Signalled,
  SnapshotOptions,
  Torpor,
  UpdateOptions,
} from './client.js';
export type { EventOptions, StoredEvent } from './events.js';
export type { Branch, Child, Forked, RaceOptions, VmHandle } from './handle.js';
export type { Delivery, Said, SubscribeOptions, Subscription } from './subscriptions.js';
export type { LetterContent } from './calls/dead-letters.js';
export type { DrainOptions } from './calls/hosts.js';
export type { Chunk, PostOptions, Reply, SendOptions } from './calls/messages.js';
export type { RequestOptions } from './calls/options.js';
export type { Restored } from './calls/restored.js';
export type { LogOptions } from './calls/status.js';
export type { BuildOptions } from './templates/build.js';
export type { WebhookDetails, WebhookFilter } from './webhooks/webhooks.js';
export type { AttemptOptions } from './branching/attempt.js';
export type { ForkOptions, PromoteOptions } from './branching/fork.js';
export type { Tree } from './branching/tree.js';
export type { Outcome, Score } from './branching/race/branch-runner.js';
export type { Judge, Turn } from './branching/race/judge.js';
export { loopJudge, type LoopJudgeOptions } from './branching/race/loop-judge.js';
export { modelJudge, type ModelJudgeOptions } from './branching/race/model-judge.js';
export type { RaceResult } from './branching/race/race.js';
export { type Conflict, MergeConflictError, type Resolution } from './branching/merge/conflict.js';
export type { Change, DiffOptions } from './branching/merge/diff.js';
export type { MergeOptions } from './branching/merge/merge.js';
export { type Command, CommandExitError, type CommandResult } from './workbench/command.js';
export type { BackgroundCommand, CommandLine, RunOptions } from './workbench/commands.js';
export type { Copied, CopyOptions } from './workbench/copy.js';
export type { FileInfo } from './workbench/files.js';
export type { FileEvent, Watch, WatchOptions } from './workbench/watch.js';
export type { Forward, ForwardOptions } from './workbench/forward.js';
export type { PtyOptions, Terminal } from './workbench/pty.js';
