export { TorporError } from '../../schemas/errors.js';
export type { ErrorCode } from '../../schemas/errors.js';
export type { CloudEvent } from '../../schemas/events/events.js';
export type { ExecOutput } from '../../schemas/commands/results.js';
export type { Effect } from '../../schemas/values/effects.js';
export type { OutboundLetter } from '../../schemas/records/gateway.js';
export type { Host } from '../../schemas/records/hosts.js';
export type { Timer } from '../../schemas/values/timers.js';
export type {
  Fork,
  Generation,
  Kept,
  Letter,
  LogPiece,
  Loss,
  Snapshot,
  Template,
  Vm,
  VmState,
} from '../../schemas/values/views.js';
export type { BuildOptions } from './templates/build.js';
export type { Chunk } from './calls/chunks.js';
export { connect } from './client.js';
export type {
  ConnectOptions,
  CreateOptions,
  ExecOptions,
  LiveExecOptions,
  Torpor,
  UpdateOptions,
} from './client.js';
export type { EventOptions } from './events.js';
export type { DrainOptions } from './calls/hosts.js';
export type { PostOptions, SendOptions } from './calls/messages.js';
export type { Delivery, Said, SubscribeOptions, Subscription } from './subscriptions.js';
export type { Reply } from './calls/reply.js';
export type { RequestOptions } from './calls/requests.js';
export type { Restored } from './calls/restored.js';
export type { Signalled } from './calls/signalled.js';
export type { AttemptOptions } from './branching/attempt.js';
export type { Process, Signal } from '../../schemas/guest/processes.js';
export type { Branch, Outcome, Score } from './branching/branch.js';
export { MergeConflictError } from './branching/conflict.js';
export type { Conflict, Resolution } from './branching/conflict.js';
export type { Change, DiffOptions } from './branching/diff.js';
export type { Child, Forked, ForkOptions, PromoteOptions } from './branching/fork.js';
export type { Judge, Turn } from './branching/judge.js';
export { loopJudge } from './branching/loop-judge.js';
export type { MergeOptions } from './branching/merge.js';
export { modelJudge } from './branching/model-judge.js';
export type { RaceOptions, RaceResult } from './branching/race.js';
export type { Tree } from './branching/tree.js';
export type { VmHandle } from './handle.js';
export { CommandExitError } from './workbench/command.js';
export type { Command, CommandResult } from './workbench/command.js';
export type { BackgroundCommand, RunOptions } from './workbench/commands.js';
export type { Copied, CopyOptions } from './workbench/copy.js';
export type { FileInfo } from './workbench/files.js';
export type { Forward, ForwardOptions } from './workbench/forward.js';
export type { Terminal } from './workbench/pty.js';
