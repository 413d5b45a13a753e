// The streams as version 1 created them. Never change this file: a limit above these counts as raised by an operator.
import { DiscardPolicy, RetentionPolicy, type StreamConfig } from '@nats-io/jetstream';

const MIB = 2 ** 20;
const HOUR_NS = 3_600_000_000_000;
const WEEK_NS = 7 * 24 * HOUR_NS;

export const STREAMS_OF_VERSION_1: Record<string, Partial<StreamConfig>> = {
  TORPOR_COMMANDS: {
    subjects: ['vm.*', 'snapshot.*', 'template.*', 'effect.*', 'letter.*'],
    retention: RetentionPolicy.Workqueue,
    max_bytes: 128 * MIB,
  },
  TORPOR_CONTROL: {
    subjects: ['torpor.control.*'],
    max_bytes: 256 * MIB,
    max_msgs_per_subject: 1000,
    discard_new_per_subject: true,
  },
  TORPOR_INBOX: {
    subjects: ['vm.inbox.>'],
    max_bytes: 1024 * MIB,
    max_msg_size: MIB,
    max_msgs_per_subject: 10000,
    discard_new_per_subject: true,
  },
  TORPOR_RESULTS: {
    subjects: ['result.*.*'],
    max_bytes: 512 * MIB,
    discard: DiscardPolicy.Old,
    max_age: WEEK_NS,
    max_msgs_per_subject: 1,
  },
  TORPOR_REPLIES: {
    subjects: ['vm.reply.*.*'],
    max_bytes: 1024 * MIB,
    discard: DiscardPolicy.Old,
    max_age: WEEK_NS,
    max_msgs_per_subject: 1,
  },
  TORPOR_DEAD: {
    subjects: ['dead.letter.*.*', 'dead.body.*.*'],
    max_bytes: 512 * MIB,
    max_msgs_per_subject: 1,
  },
  TORPOR_EVENTS: { subjects: ['event.*.*.*'] },
  TORPOR_OWNERS: { subjects: ['torpor.owner.*.*'], max_msgs_per_subject: 1 },
  TORPOR_CHUNKS: {
    subjects: ['vm.chunk.*.*'],
    max_bytes: 256 * MIB,
    discard: DiscardPolicy.Old,
    max_age: HOUR_NS,
  },
  TORPOR_OUTBOX: {
    subjects: ['vm.outbox.*'],
    max_bytes: 512 * MIB,
    discard: DiscardPolicy.Old,
    max_age: WEEK_NS,
    max_msgs_per_subject: 1000,
  },
  TORPOR_LOGS: {
    subjects: ['torpor.log.*'],
    max_bytes: 512 * MIB,
    discard: DiscardPolicy.Old,
    max_age: WEEK_NS,
    max_msgs_per_subject: 2000,
  },
  TORPOR_EFFECTS: { subjects: ['torpor.effect.*.*.*'], max_bytes: 1024 * MIB, max_msgs_per_subject: 1 },
  TORPOR_SIGNALS: {
    subjects: ['torpor.signal.*', 'torpor.wait.*'],
    max_bytes: 256 * MIB,
    max_msgs_per_subject: 1000,
    discard_new_per_subject: true,
  },
  TORPOR_ALARMS: { subjects: ['torpor.alarm.*'], retention: RetentionPolicy.Workqueue },
  TORPOR_HOSTS: { subjects: ['torpor.host.*'], max_msgs_per_subject: 1 },
  TORPOR_FLEET: { subjects: ['torpor.fleet.*'], max_msgs_per_subject: 1 },
  TORPOR_FORKS: { subjects: ['torpor.fork.*.*.*'], max_msgs_per_subject: 1 },
  TORPOR_PARTS: { subjects: ['vm.part.*.*.*'], max_bytes: 1024 * MIB, max_msgs_per_subject: 1 },
  KV_torpor_vms: {
    subjects: ['$KV.torpor_vms.>'],
    max_msgs_per_subject: 1,
    allow_rollup_hdrs: true,
    deny_delete: true,
    allow_direct: false,
  },
  KV_torpor_snapshots: {
    subjects: ['$KV.torpor_snapshots.>'],
    max_msgs_per_subject: 1,
    allow_rollup_hdrs: true,
    deny_delete: true,
    allow_direct: false,
  },
  KV_torpor_templates: {
    subjects: ['$KV.torpor_templates.>'],
    max_msgs_per_subject: 1,
    allow_rollup_hdrs: true,
    deny_delete: true,
    allow_direct: false,
  },
  KV_torpor_timers: {
    subjects: ['$KV.torpor_timers.>'],
    max_msgs_per_subject: 1,
    allow_rollup_hdrs: true,
    deny_delete: true,
    allow_direct: false,
  },
};
