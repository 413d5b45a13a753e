export { TorporError } from '../../schemas/errors.js';
export type { ErrorCode } from '../../schemas/errors.js';
export type { CloudEvent } from '../../schemas/events.js';
export type { ExecOutput } from '../../schemas/results.js';
export type { Effect } from '../../schemas/effects.js';
export type { Host } from '../../schemas/hosts.js';
export type { Timer } from '../../schemas/timers.js';
export type { Generation, Letter, LogPiece, Snapshot, Template, Vm, VmState } from '../../schemas/views.js';
export type { BuildOptions } from './build.js';
export type { Chunk } from './chunks.js';
export { connect } from './client.js';
export type {
  ConnectOptions,
  CreateOptions,
  EventOptions,
  ExecOptions,
  LiveExecOptions,
  SendOptions,
  Torpor,
  UpdateOptions,
} from './client.js';
export type { DrainOptions } from './hosts.js';
export type { Reply } from './reply.js';
export type { RequestOptions } from './requests.js';
