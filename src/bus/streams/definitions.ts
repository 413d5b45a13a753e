// The name, subjects and limits of every stream.
import { DiscardPolicy, RetentionPolicy, type StreamConfig } from '@nats-io/jetstream';
import { nanos } from '@nats-io/transport-node';
import { LIMITS, MIB } from '../../../schemas/limits.js';
import { WEBHOOK_LOG_LIMITS } from '../../../schemas/records/webhook-log.js';
import { PREFIX } from './subjects.js';

export const CLUSTER_REPLICAS = 3;

export const STREAM = {
  /** Holds only the deletes that a full inbox refused. All other commands are in `inbox`. */
  commands: 'TORPOR_COMMANDS',
  control: 'TORPOR_CONTROL',
  inbox: 'TORPOR_INBOX',
  results: 'TORPOR_RESULTS',
  replies: 'TORPOR_REPLIES',
  events: 'TORPOR_EVENTS',
  dead: 'TORPOR_DEAD',
  owners: 'TORPOR_OWNERS',
  chunks: 'TORPOR_CHUNKS',
  outbox: 'TORPOR_OUTBOX',
  logs: 'TORPOR_LOGS',
  effects: 'TORPOR_EFFECTS',
  signals: 'TORPOR_SIGNALS',
  /** Holds the wake-ups. */
  alarms: 'TORPOR_ALARMS',
  hosts: 'TORPOR_HOSTS',
  fleet: 'TORPOR_FLEET',
  forks: 'TORPOR_FORKS',
  /** Holds the name of each link's VM. */
  links: 'TORPOR_LINKS',
  parts: 'TORPOR_PARTS',
  gateway: 'TORPOR_GATEWAY',
  /** Holds the webhook log's entries for signed events. */
  deliveries: 'TORPOR_DELIVERIES',
  /** Holds those events, for a replay. */
  payloads: 'TORPOR_PAYLOADS',
  /** Holds the webhook log's other entries, such as those for repeats and bad signatures. */
  noise: 'TORPOR_NOISE',
  ids: 'TORPOR_IDS',
  /** Holds the dead letters for which `dead` has no room yet. */
  held: 'TORPOR_HELD',
  /** Holds a mark for each VM whose inbox is over its budget. */
  full: 'TORPOR_FULL',
  /** Holds the public keys with which requests are signed. */
  signers: 'TORPOR_SIGNERS',
} as const;

/** A table keeps each record on the subject that is `prefix` and then the record's name. */
export interface TableLocation {
  stream: string;
  prefix: string;
}

const bucketTable = (name: string): TableLocation => ({ stream: `KV_${name}`, prefix: `$KV.${name}.` });

export const TABLE = {
  vms: bucketTable('torpor_vms'),
  snapshots: bucketTable('torpor_snapshots'),
  templates: bucketTable('torpor_templates'),
  timers: bucketTable('torpor_timers'),
  hosts: { stream: STREAM.hosts, prefix: PREFIX.host },
  fleet: { stream: STREAM.fleet, prefix: PREFIX.fleet },
  full: { stream: STREAM.full, prefix: PREFIX.full },
  links: { stream: STREAM.links, prefix: PREFIX.link },
  descendants: { stream: STREAM.forks, prefix: PREFIX.descendants },
};

/** A full stream of this kind drops its oldest messages. Refusing a new response would stop every VM, and deletes too. */
const expiring = {
  discard: DiscardPolicy.Old,
  max_age: nanos(LIMITS.outcomeDays * 86_400_000),
  max_msgs_per_subject: 1,
};

/** A stream of records keeps only the latest message on each subject. */
const latestOnly = { max_msgs_per_subject: 1 };

/** Without `discard_new_per_subject`, a full lane would drop its oldest message in silence. */
const lane = (messages: number): Partial<StreamConfig> => ({
  max_msgs_per_subject: messages,
  discard_new_per_subject: true,
});

/** A KV bucket as NATS's clients would create it, but read from the leader only: a replica's answer may be stale. */
const bucket = (table: TableLocation): Partial<StreamConfig> => ({
  subjects: [`${table.prefix}>`],
  max_msgs_per_subject: 1,
  allow_rollup_hdrs: true,
  deny_delete: true,
  allow_direct: false,
});

export const CONFIGS = Object.entries<Partial<StreamConfig>>({
  [STREAM.commands]: {
    subjects: [`${PREFIX.urgent}*.delete`],
    retention: RetentionPolicy.Workqueue,
    max_bytes: 128 * MIB,
  },
  [STREAM.control]: { subjects: [`${PREFIX.control}*`], max_bytes: 256 * MIB },
  [STREAM.inbox]: {
    // Commands are here so that one sequence orders them with the messages. A wildcard stands for each verb, so that
    // a command that this release does not serve gets an error instead of silence.
    subjects: [`${PREFIX.inbox}>`, 'vm.*', 'snapshot.*', 'template.*', 'effect.*', 'letter.*'],
    max_bytes: 1024 * MIB,
    max_msg_size: LIMITS.messageBytes,
    ...lane(LIMITS.inboxMessages),
  },
  [STREAM.results]: { subjects: ['result.*.*'], max_bytes: 512 * MIB, ...expiring },
  [STREAM.replies]: { subjects: ['vm.reply.*.*'], max_bytes: 1024 * MIB, ...expiring },
  [STREAM.dead]: { subjects: ['dead.letter.*.*', 'dead.body.*.*'], max_bytes: 512 * MIB, ...latestOnly },
  [STREAM.events]: { subjects: ['event.*.*.*'] },
  [STREAM.owners]: { subjects: [`${PREFIX.owner}*.*`], ...latestOnly },
  [STREAM.chunks]: {
    subjects: ['vm.chunk.*.*'],
    max_bytes: 256 * MIB,
    discard: DiscardPolicy.Old,
    max_age: nanos(3_600_000),
  },
  // Hosts remove the outbox's messages, as only they can ask whether every durable subscriber has read a message.
  [STREAM.outbox]: { subjects: ['vm.outbox.*'], max_bytes: 512 * MIB },
  [STREAM.logs]: {
    subjects: ['torpor.log.*'],
    max_bytes: 512 * MIB,
    ...expiring,
    max_msgs_per_subject: LIMITS.logPieces,
  },
  [STREAM.effects]: { subjects: ['torpor.effect.*.*.*'], max_bytes: 1024 * MIB, ...latestOnly },
  [STREAM.signals]: {
    subjects: ['torpor.signal.*', 'torpor.wait.*'],
    max_bytes: 256 * MIB,
    ...lane(LIMITS.signals),
  },
  [STREAM.alarms]: { subjects: ['torpor.alarm.*'], retention: RetentionPolicy.Workqueue },
  [STREAM.hosts]: { subjects: [`${PREFIX.host}*`], ...latestOnly },
  [STREAM.fleet]: { subjects: [`${PREFIX.fleet}*`], ...latestOnly },
  [STREAM.forks]: { subjects: ['torpor.fork.*.*.*', `${PREFIX.descendants}*`], ...latestOnly },
  [STREAM.links]: { subjects: [`${PREFIX.link}*`], ...latestOnly },
  [STREAM.parts]: { subjects: [`${PREFIX.part}*.*.*`], max_bytes: 1024 * MIB, ...latestOnly },
  [STREAM.gateway]: {
    subjects: ['dead.outbound.*.*.*', 'torpor.hook.*'],
    max_bytes: 512 * MIB,
    ...latestOnly,
  },
  [STREAM.deliveries]: {
    subjects: ['torpor.delivery.*.*.*.*'],
    max_bytes: 64 * MIB,
    ...expiring,
    max_msgs_per_subject: -1,
  },
  [STREAM.payloads]: { subjects: ['torpor.payload.*.*'], max_bytes: 256 * MIB, ...expiring },
  // The limit is for each webhook and outcome, so that a flood of one kind pushes out only its own kind.
  [STREAM.noise]: {
    subjects: ['torpor.noise.*.*'],
    ...expiring,
    max_msgs_per_subject: WEBHOOK_LOG_LIMITS.noiseEntries,
    max_msg_size: 8192,
  },
  // The used ids have no limit in bytes, so that no VM can make the bus forget another's ids.
  [STREAM.ids]: { subjects: ['torpor.id.*.*.*'], ...expiring },
  [STREAM.held]: { subjects: [`${PREFIX.held}*.*`], ...latestOnly },
  [STREAM.full]: { subjects: [`${PREFIX.full}*`], ...latestOnly },
  // The limit is for each user, so that no user can push out another's keys.
  [STREAM.signers]: {
    subjects: ['torpor.signer.*.*'],
    discard: DiscardPolicy.Old,
    max_msgs_per_subject: LIMITS.userKeys,
    max_msg_size: 1024,
  },
  [TABLE.vms.stream]: bucket(TABLE.vms),
  [TABLE.snapshots.stream]: bucket(TABLE.snapshots),
  [TABLE.templates.stream]: bucket(TABLE.templates),
  [TABLE.timers.stream]: bucket(TABLE.timers),
});

export const STREAM_NAMES = CONFIGS.map(([name]) => name);
