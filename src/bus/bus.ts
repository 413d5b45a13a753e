// The entry to everything on NATS. Code outside src/bus/ names no stream or subject, and uses these fields instead.
import { TimersRecord } from '../../schemas/records/agent.js';
import { HostRecord } from '../../schemas/records/hosts.js';
import { Connection } from './connection/connection.js';
import { type BusOptions, openClients } from './connection/open.js';
import { LiveEndpoints } from './live.js';
import { Chunks } from './repositories/agent/chunks.js';
import { Effects } from './repositories/agent/effects.js';
import { Logs } from './repositories/agent/logs.js';
import { Outbox } from './repositories/agent/outbox.js';
import { Signals } from './repositories/agent/signals.js';
import { Events } from './repositories/events/events.js';
import { Subscriptions } from './repositories/events/subscriptions.js';
import { OutboundLetters } from './repositories/gateway/outbound-letters.js';
import { WebhookBodies } from './repositories/gateway/webhook-bodies.js';
import { Forks } from './repositories/records/forks.js';
import { Owners } from './repositories/records/owners.js';
import { Snapshots } from './repositories/records/snapshots.js';
import { storeRecords } from './repositories/records/store.js';
import { Templates } from './repositories/records/templates.js';
import { Vms } from './repositories/records/vms.js';
import { WakeUps } from './repositories/records/wake-ups.js';
import { Backlog } from './repositories/requests/backlog.js';
import { Commands } from './repositories/requests/commands.js';
import { ControlLanes } from './repositories/requests/control.js';
import { DeadLetters } from './repositories/requests/dead-letters.js';
import { Inbox } from './repositories/requests/inbox.js';
import { MessageParts } from './repositories/requests/parts.js';
import { Replies, Responses } from './repositories/requests/responses.js';
import { Table } from './storage/table.js';
import { TABLE } from './streams/definitions.js';

export type { BusOptions };

/** A connection with one repository for each stored thing. Declare only those you use: `Pick<Bus, 'vms' | 'events'>`. */
export class Bus extends Connection {
  // The fleet's records, their indexes, and work that is due later.
  readonly wakeUps = new WakeUps(this);
  readonly vms = new Vms(this);
  readonly snapshots = new Snapshots(this, this.wakeUps);
  readonly templates = new Templates(this);
  readonly hosts = new Table(this, TABLE.hosts, HostRecord);
  readonly owners = new Owners(this, this.vms);
  readonly forks = new Forks(this, this.vms);
  readonly store = storeRecords(this);

  // Messages and commands on their way to a VM, and their responses.
  readonly backlog = new Backlog(this);
  readonly deadLetters = new DeadLetters(this);
  readonly parts = new MessageParts(this, this.deadLetters);
  readonly inbox = new Inbox(this, this);
  readonly commands = new Commands(this);
  readonly control = new ControlLanes(this);
  readonly results = new Responses(this, 'result');
  readonly replies = new Replies(this);

  // What an agent stores or publishes.
  readonly timers = new Table(this, TABLE.timers, TimersRecord);
  readonly signals = new Signals(this);
  readonly effects = new Effects(this);
  readonly logs = new Logs(this);
  readonly chunks = new Chunks(this);
  readonly outbox = new Outbox(this);

  // What users and gateways read or store.
  readonly events = new Events(this);
  readonly subscriptions = new Subscriptions(this);
  readonly outboundLetters = new OutboundLetters(this);
  readonly webhookBodies = new WebhookBodies(this);

  /** Requests that a running process answers, and that no stream stores. */
  readonly live = new LiveEndpoints(this);

  static async connect(options: BusOptions): Promise<Bus> {
    return new Bus(await openClients(options), options);
  }
}
