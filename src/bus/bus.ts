// The entry to everything on NATS. Code outside src/bus/ names no stream or subject, and uses these fields instead.
import { FullInbox, TimersRecord } from '../../schemas/records/agent.js';
import { AuthorityRecord } from '../../schemas/records/authority.js';
import { HostRecord } from '../../schemas/records/hosts.js';
import { StoreBinding, StoreLease, StoreReport } from '../../schemas/records/store.js';
import { TemplateRecord } from '../../schemas/records/template.js';
import { VmRecord } from '../../schemas/records/vm.js';
import type { Sender } from '../../schemas/values/sender.js';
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
import { WebhookLog } from './repositories/gateway/webhook-log.js';
import { WebhookPayloads } from './repositories/gateway/webhook-payloads.js';
import { Descendants } from './repositories/records/descendants.js';
import { Forks } from './repositories/records/forks.js';
import { Links } from './repositories/records/links.js';
import { Owners } from './repositories/records/owners.js';
import { Snapshots } from './repositories/records/snapshots.js';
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
import { Senders } from './senders/senders.js';
import { streamsOf } from './storage/stream.js';
import { Table } from './storage/table.js';
import { TABLE } from './streams/definitions.js';
import { PREFIX } from './streams/subjects.js';
import { Tunnels } from './tunnels.js';

export type { BusOptions };

/** A connection with one repository for each stored thing. Declare only those you use: `Pick<Bus, 'vms' | 'events'>`. */
export class Bus extends Connection {
  readonly #streams = streamsOf(this);

  // The fleet's records, their indexes, and work that is due later.
  readonly wakeUps = new WakeUps(this.#streams.alarms);
  readonly vms = new Vms(this, TABLE.vms, VmRecord);
  readonly snapshots = new Snapshots(this, this.#streams, this.wakeUps);
  readonly templates = new Templates(this, TABLE.templates, TemplateRecord);
  readonly hosts = new Table(this, TABLE.hosts, HostRecord);
  readonly owners = new Owners(this.#streams.owners, this.vms);
  readonly forks = new Forks(this.#streams.forks, this.vms);
  readonly links = new Links(this, this.vms);
  readonly descendants = new Descendants(this);
  /** The certificate authority for bound secrets. It is missing until a VM has one. */
  readonly authority = new Table(this, TABLE.fleet, AuthorityRecord).record('authority');
  readonly store = {
    /** Names the snapshot store that this bus uses. */
    binding: new Table(this, TABLE.fleet, StoreBinding).record('store'),
    /** What the latest garbage collection found. It is missing until the first one has ended. */
    report: new Table(this, TABLE.fleet, StoreReport).record('store-report'),
    /** A lease that is held while a collection runs. */
    collector: new Table(this, TABLE.fleet, StoreLease).record('store-collector'),
    /** A lease that the host which started the latest collection holds until the next is due. */
    schedule: new Table(this, TABLE.fleet, StoreLease).record('store-schedule'),
  };

  // Messages and commands on their way to a VM, and their responses.
  readonly senders = new Senders(this.#streams.signers);
  readonly backlog = new Backlog(this.#streams, new Table(this, TABLE.full, FullInbox));
  readonly deadLetters = new DeadLetters(this.#streams);
  readonly parts = new MessageParts(this.#streams.parts, this.#streams.inbox, this.deadLetters);
  readonly inbox = new Inbox(this.#streams.inbox, this);
  readonly commands = new Commands(this.#streams.inbox);
  readonly control = new ControlLanes(this.#streams.control, PREFIX.control);
  readonly results = new Responses({
    kind: 'result',
    responses: this.#streams.results,
    ids: this.#streams.ids,
  });
  readonly replies = new Replies({ kind: 'reply', responses: this.#streams.replies, ids: this.#streams.ids });

  // What an agent stores or publishes.
  readonly timers = new Table(this, TABLE.timers, TimersRecord);
  readonly signals = new Signals(this.#streams.signals);
  readonly effects = new Effects(this.#streams.effects);
  readonly logs = new Logs(this.#streams.logs);
  readonly chunks = new Chunks(this.#streams.chunks);
  readonly outbox = new Outbox(this.#streams.outbox);

  // What users and gateways read or store.
  readonly events = new Events(this.#streams.events);
  readonly subscriptions = new Subscriptions(this.#streams);
  readonly outboundLetters = new OutboundLetters(this.#streams.gateway);
  readonly webhookBodies = new WebhookBodies(this.#streams.gateway);
  readonly webhookLog = new WebhookLog(this.#streams);
  readonly webhookPayloads = new WebhookPayloads(this.#streams.payloads);

  /** Requests that a running process answers, and that no stream stores. */
  readonly live = new LiveEndpoints(this);
  readonly tunnels = new Tunnels(this, this.senders);

  /** Who the SDK's requests on this bus are from, unless they are from the connection's own user. See `actingFor`. */
  readonly sender: Sender | undefined;

  /** The same connection and repositories, with another `sender`. A gateway has one for each token and webhook. */
  actingFor(sender: Sender): this {
    return new Proxy(this, {
      get(bus, name) {
        const value: unknown = name === 'sender' ? sender : Reflect.get(bus, name);
        // A method that uses a private field must run on the bus itself.
        return typeof value === 'function' ? (value.bind(bus) as unknown) : value;
      },
    });
  }

  static async connect(options: BusOptions): Promise<Bus> {
    return new Bus(await openClients(options), options);
  }
}
