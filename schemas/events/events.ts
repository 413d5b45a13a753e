// Every event that Torpor publishes: its CloudEvents envelope, and its data by type.
import { z } from 'zod';
import { ProcessAction, Verdict } from '../commands/fields.js';
import { EffectScope } from '../values/effects.js';
import { EgressRefusal } from '../values/egress.js';
import { GuestEnd, Restarts } from '../values/endings.js';
import { ErrorBody } from '../errors.js';
import { Digest, Key, LetterKey, LinkId, Name, Traceparent } from '../values/names.js';
import { Options } from '../values/options.js';
import { ExecExit } from '../guest/processes.js';
import { TunnelCounts, TunnelEndReason } from '../values/tunnels.js';
import { Generation, Link, Parent, TemplateVersion } from '../values/views.js';

export const RestoreReason = z.enum(['create', 'wake', 'fork', 'rollback', 'recover', 'upgrade', 'boot']);
export type RestoreReason = z.infer<typeof RestoreReason>;

/** How long each phase of a restore or a capture took, in milliseconds. */
export const Timings = z.record(z.string(), z.number());
export type Timings = z.infer<typeof Timings>;

/** What `--record` can turn on: the command line or path of each exec and call, and an event for each answer. */
export const Recorded = z.enum(['calls', 'messages']);
export type Recorded = z.infer<typeof Recorded>;

const uid = z.string();
const host = z.string();
const tunnel = {
  uid,
  id: Name,
  principal: z.string().optional().describe('A label that the client chose. Nothing checks it.'),
};
/** A host records these only if its operator has turned that on. */
const commandLine = {
  command: z.array(z.string()).optional().describe('The arguments, with secrets redacted.'),
  cwd: z.string().optional(),
  user: z.string().optional(),
  truncated: z.boolean().optional().describe('Some of the recorded text was too long, and is cut.'),
};
const tunnelCall = { uid, tunnel: Name, op: z.string(), truncated: commandLine.truncated };
const fileCall = z.object({
  ...tunnelCall,
  path: z.string().optional(),
  to: z.string().optional(),
  cwd: commandLine.cwd,
});
const captured = { uid, host, generation: Generation.nullable(), digest: Digest, timings: Timings };

/**
 * Each event's `data`, by its type without `torpor.`. Stored events are never rewritten, so a field that is added
 * after a release must be optional, or `TorporEvent` would promise it for old events too.
 */
export const EVENT_DATA = {
  'vm.created': z.object({
    uid,
    template: TemplateVersion,
    parent: Parent.nullable(),
    labels: z.record(z.string(), z.string()),
  }),
  'vm.restored': z.object({
    uid,
    host,
    generation: Generation,
    reason: RestoreReason,
    snapshot: z.string().describe("The snapshot's name if it has one, else its digest."),
    digest: Digest,
    template: TemplateVersion,
    timings: Timings,
    lostExecs: z.int().describe('How many execs and tunnels lost their changes, if this is a recovery.'),
    memoryLost: z.boolean().describe('The VM was booted from its disk, and its agent was started afresh.'),
    replaced: Name.optional().describe('The kept snapshot that holds the previous state.'),
    replacedError: ErrorBody.optional().describe('Why the previous state could not be captured.'),
    promoted: z.object({ vm: Name, uid }).optional().describe('The fork that was promoted, if any.'),
  }),
  'vm.evicted': z.object({
    ...captured,
    reason: z.enum(['command', 'idle', 'agent', 'pressure', 'shutdown']),
  }),
  'vm.updated': z.object({
    uid,
    changed: z.array(z.string()).describe('The names of the options that changed.'),
    options: Options.omit({ command: true, env: true }).describe(
      'The options after the update, without those that may hold secrets.',
    ),
    nextTemplate: TemplateVersion.nullable(),
    deleteAt: z.iso.datetime().optional(),
  }),
  'vm.signalled': z.object({ uid, key: Key }),
  'upgrade.failed': z.object({ uid, host, template: TemplateVersion, error: ErrorBody }),
  'effect.settled': z.object({ uid, key: Key, scope: EffectScope, done: z.boolean() }),
  'vm.failed': z.object({
    uid,
    host,
    generation: Generation.nullable(),
    error: ErrorBody,
    guestEnd: GuestEnd.optional().describe('How the guest ended, if it did so by itself.'),
    keepsFiles: z
      .boolean()
      .optional()
      .describe(
        'After a guest has ended: true if the VM boots from its disk, and false if it goes back to its snapshot.',
      ),
  }),
  'agent.restarted': z.object({ uid, generation: Generation.nullable(), ...Restarts.shape }),
  'network.refused': z.object({ uid, ...EgressRefusal.shape }),
  'vm.unplaced': z.object({ uid, error: ErrorBody }),
  'vm.deleted': z.object({ uid, reason: z.enum(['ttl', 'deadline', 'answered']).optional() }),
  'snapshot.taken': z.object({
    ...captured,
    snapshot: Name.nullable().describe('Null for a checkpoint.'),
    reason: z.literal('quiet').optional().describe('Set for the checkpoint of a VM that has gone quiet.'),
  }),
  'snapshot.failed': z.object({ uid, host, error: ErrorBody }),
  'snapshot.deleted': z.object({ snapshot: Name, digest: Digest }),
  'exec.started': z.object({
    uid,
    id: Name,
    generation: Generation.nullable(),
    action: z
      .enum(['start', ...ProcessAction.options])
      .optional()
      .describe('Set if the command starts or acts on a background process.'),
    process: Name.optional(),
    ...commandLine,
  }),
  'branch.judged': z.object({ uid, parent: Parent.nullable(), ...Verdict.shape }),
  /** Has `error` if the command could not be run to its end, and otherwise the three fields of its exit. */
  'exec.finished': z.object({ uid, id: Name, ...ExecExit.partial().shape, error: ErrorBody.optional() }),
  'tunnel.opened': z.object({ ...tunnel, generation: Generation.nullable() }),
  'tunnel.closed': z.object({ ...tunnel, reason: TunnelEndReason, counts: TunnelCounts }),
  'link.created': z.object({
    uid,
    link: LinkId,
    ...Link.pick({ port: true, public: true, expiresAt: true }).shape,
  }),
  'link.revoked': z.object({ uid, link: LinkId }),
  'file.read': fileCall,
  'file.written': fileCall,
  'command.started': z.object({ ...tunnelCall, ...commandLine, process: z.string().optional() }),
  'tunnel.called': z.object({ ...tunnelCall, process: z.string().optional(), port: z.string().optional() }),
  'message.handled': z.object({ uid, id: Name, attempts: z.int() }),
  'message.deferred': z.object({ uid, id: Name, key: Key }),
  'access.denied': z.object({
    operation: z.string().describe('The route, webhook, tool or call that was refused.'),
    error: ErrorBody,
    address: z.string().optional().describe('Where an HTTP request came from.'),
    count: z
      .int()
      .describe('How many refusals of this sender the event stands for. It describes the latest.'),
  }),
  'message.deadlettered': z.object({
    uid: uid.nullable(),
    id: Name,
    code: z.string(),
    attempts: z.int(),
    letter: z
      .string()
      .nullable()
      .describe('The subject under which the message is kept. Null if that stream was full.'),
  }),
  'message.cancelled': z.object({ uid, id: Name }),
  'letter.resent': z.object({ letter: LetterKey, id: Name }),
  'letter.deleted': z.object({ letter: LetterKey }),
  'template.built': z.object({ host, template: TemplateVersion }),
  'template.deleted': z.object({ template: Name, versions: z.array(z.int()) }),
  'message.skipped': z.object({ uid, id: Name }),
  'command.rejected': z.object({ command: z.string(), id: Name, error: ErrorBody }),
  'host.left': z.object({ host, reason: z.enum(['drained', 'stopped']) }),
  'host.lost': z.object({ host }),
  'host.joined': z.object({
    host,
    driver: z.string(),
    accelerator: z.string(),
    version: z.string(),
    reason: z.string().describe('Why the host uses that driver.'),
  }),
} as const;

export type EventKind = keyof typeof EVENT_DATA;
export type EventData<Kind extends EventKind> = z.infer<(typeof EVENT_DATA)[Kind]>;

/** Any event, as CloudEvents 1.0. `type` and `data` are open, so that the events of a later release can be read. */
export const CloudEvent = z.looseObject({
  specversion: z.literal('1.0'),
  id: z.string().min(1),
  source: z.string().min(1),
  type: z.string().regex(/^torpor\.[a-z]+\.[a-z]+$/),
  subject: z.string().min(1),
  time: z.iso.datetime(),
  datacontenttype: z.literal('application/json'),
  sequence: z
    .string()
    .regex(/^\d{20}$/)
    .optional(),
  causationid: z.string().optional(),
  traceparent: Traceparent.optional(),
  authtype: z
    .string()
    .optional()
    .describe(
      'What caused it: "api_key", "webhook", "link", "vm", "user", "system", "unauthenticated" or "unknown". Events of release 0.1.0 lack it.',
    ),
  authid: z.string().optional().describe('The name of that token, webhook, link, VM or user of the bus.'),
  authclaimed: z.string().optional().describe('Who an "unknown" sender says that it is. It is not proven.'),
  data: z.record(z.string(), z.unknown()),
});
export type CloudEvent = z.infer<typeof CloudEvent>;

type EventOf<Type, Data> = Omit<z.infer<z.ZodObject<typeof CloudEvent.shape>>, 'type' | 'data'> & {
  type: Type;
  data: Data;
};

/** An event of a type that this release knows, such as `KnownEvent<'vm.restored'>`. */
export type KnownEvent<Kind extends EventKind = EventKind> = Kind extends EventKind
  ? EventOf<`torpor.${Kind}`, EventData<Kind>>
  : never;

/**
 * An event of a type that a later release added. No event's `type` is really `torpor.<unknown>`: it stands for all
 * other types, because `string` would stop `TorporEvent` from narrowing. To read the real type, treat it as a `CloudEvent`.
 */
export type UnknownEvent = EventOf<'torpor.<unknown>', Record<string, unknown>>;

/**
 * An event whose `type` decides the type of its `data`. A `switch` on `type` needs a default, for `UnknownEvent`.
 * The SDK checks only the envelope, and passes `data` on as the host wrote it.
 * @example if (event.type === 'torpor.vm.restored') console.log(event.data.generation.counter);
 */
export type TorporEvent = KnownEvent | UnknownEvent;

/** An event before it has an id and a time. */
export type EventDraft = { [Kind in EventKind]: { kind: Kind; data: EventData<Kind> } }[EventKind];
