import pLimit from 'p-limit';
import { z } from 'zod';
import type { OutboundRecord, ResendRequest } from '../../schemas/records/gateway.js';
import { type ReplayRequest, Routing } from '../../schemas/records/webhook-log.js';
import { type Sender, UNKNOWN } from '../../schemas/values/sender.js';
import type { Bus } from '../bus/bus.js';
import type { StopServing } from '../bus/connection/rpc.js';
import type { Denials } from '../bus/repositories/events/denials.js';
import type { FirstSeen } from '../bus/repositories/gateway/webhook-bodies.js';
import type { LogEntry } from '../bus/repositories/gateway/webhook-log.js';
import { prepareCommand } from './calls/commands.js';
import { submitOnly } from './calls/requests.js';
import { type Call, openCall } from './tunnel/call.js';
import { readLastTry, type Sent } from './webhooks/answers.js';

/** The key of a client's `GatewayRecords`. The package does not export it, so that class is no part of the SDK. */
export const GATEWAY_RECORDS = Symbol('gateway records');

/** The key of the method that gives a client whose requests are recorded as another sender's. It is not exported either. */
export const ACTING_FOR = Symbol('acting for');

export type { Denials, LogEntry, StopServing };

/** How much of a response the guest may send ahead of its visitor. Thousands of visitors may each have this much unread. */
const VISIT_WINDOW_BYTES = 256 * 1024;

const SecretNames = z.array(z.string()).catch([]);

/** The few things that a gateway reads or writes on the bus, and that the SDK has no method for. */
export class GatewayRecords {
  readonly links: Bus['links'];
  readonly webhookLog: Bus['webhookLog'];
  readonly webhookPayloads: Bus['webhookPayloads'];
  readonly #bus: Bus;
  readonly #oneAtATime = pLimit(1);
  #denials: Promise<Denials> | undefined;

  constructor(bus: Bus) {
    this.#bus = bus;
    this.links = bus.links;
    this.webhookLog = bus.webhookLog;
    this.webhookPayloads = bus.webhookPayloads;
  }

  /** Whether the bus lets this connection prove that a request is a token's or a webhook's. */
  mayNameSenders(): Promise<boolean> {
    return this.#bus.signer.isProxy();
  }

  /** Wakes the VM, and connects to a port for a visitor. With `link`, the VM's host checks that the VM still has it. */
  connect(
    { vm, port, sender, link }: { vm: string; port: number; sender: Sender; link?: string },
    signal: AbortSignal,
  ): Promise<Call> {
    const context = { bus: this.#bus.actingFor(sender), name: vm, principal: sender.id, link };
    return openCall(context, { op: 'connect', port }, { signal, windowBytes: VISIT_WINDOW_BYTES });
  }

  /** Later calls return the first call's object. Its code is loaded on demand, as most clients never make an event. */
  denials(source: string, onError: (error: unknown) => void): Promise<Denials> {
    return (this.#denials ??= import('../bus/repositories/events/denials.js').then(
      ({ Denials }) => new Denials(this.#bus.events, source, onError),
    ));
  }

  /** Stores a dead outbound letter. Letters are stored one at a time, or several could count on the same free space. */
  keepLetter(record: OutboundRecord, body: Uint8Array): Promise<void> {
    return this.#oneAtATime(() => this.#bus.outboundLetters.keep(record, body));
  }

  /** Serves requests to resend a target's letters, shared among the gateways that have it. */
  serveResends(target: string, resend: (request: ResendRequest) => Promise<void>): StopServing {
    return this.#bus.live.outbound(target).serve((request) => resend(request).then(() => ({ ok: true })));
  }

  /** Records a webhook's body on the bus if it is new. Returns the event name that it first arrived with, and when. */
  recordFirstSeen(digest: string, event: string): Promise<FirstSeen> {
    return this.#bus.webhookBodies.record(digest, event);
  }

  /** Like `serveResends`, for a webhook's replays. `by` is who asked, if the bus proves that. */
  serveReplays(
    hook: string,
    replay: (request: ReplayRequest, by: Sender | undefined) => Promise<Routing>,
  ): StopServing {
    return this.#bus.live.webhook(hook).serve(async (request, received) => {
      const { sender } = await this.#bus.senders.of(received);
      const routing = await replay(request, sender.type === UNKNOWN.type ? undefined : sender);
      return { ok: true, ...Routing.parse(routing) };
    });
  }

  /** Waits until the bus knows what this gateway has begun or ceased to serve. */
  flush(): Promise<void> {
    return this.#bus.flush();
  }

  /** What became of a webhook's message or signal, or of the last try that followed its failure. */
  readLastTry(first: Sent): ReturnType<typeof readLastTry> {
    return readLastTry(this.#bus, first);
  }

  /** Queues the deletion of a dead letter whose message has been sent again. Gateways that race delete it once. */
  async discardLetter(vm: string, letter: string, signal: AbortSignal): Promise<void> {
    const submit = prepareCommand(this.#bus, 'letter.delete', { vm, letter });
    await submitOnly(submit, { id: `discard-${letter}`, signal });
  }

  /**
   * The secrets that a VM can get back from one of its `earlier` or `kept` snapshots: those in that snapshot's memory,
   * and those of the options that return with it. The VM's status does not show them. Without `snapshot`, those of all.
   */
  async pastSecrets(vm: string, snapshot: string | undefined): Promise<string[]> {
    const pasts = (await this.#bus.vms.find(vm))?.pasts ?? [];
    return pasts
      .filter(({ snapshots }) => snapshot === undefined || snapshots.includes(snapshot))
      .flatMap(({ formerSecrets = [], changes }) => [
        ...formerSecrets,
        ...SecretNames.parse(changes.find(({ option }) => option === 'secrets')?.from),
      ]);
  }
}
