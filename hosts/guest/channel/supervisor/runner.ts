import type { z } from 'zod';
import { type AgentRequest, Report } from '../../../../schemas/guest/agent-requests.js';
import type { Params } from '../../../../schemas/guest/protocol.js';
import { AgentExit, type RelayEvent, SLOT } from '../../../../schemas/guest/relay.js';
import { Announcement, LogPosition, SupervisorState } from '../../../../schemas/guest/supervisor-state.js';
import { assertBounded } from '../../../../schemas/parsing/json-bounds.js';
import { decodeFields, encodeFields, parseFields } from '../../../../schemas/tunnel/fields.js';
import { ProtocolError } from '../../../../schemas/tunnel/packets.js';
import { envList } from '../../../../schemas/tunnel/process-requests.js';
import type { Output } from '../../../../src/supervisor/draft.js';
import { withBody } from '../../../../src/supervisor/routes/journal.js';
import { FIRST_STATE, type Input, step } from '../../../../src/supervisor/step.js';
import { busyConnections, dueAtMs, statusOf } from '../../../../src/supervisor/views.js';
import { encrypt, decrypt } from '../encryption.js';
import { AgentLog } from './agent-log.js';
import { Connections } from './connections.js';
import { KnownSecrets } from './known-secrets.js';
import { MessageBytes } from './message.js';
import type { Relay } from './relay.js';

/** The size limit of an event. `kept` and `data` events have limits of their own. */
const MAX_EVENT_BYTES = 128 * 1024;

/** Runs the supervisor for one guest: turns the guest's events into its inputs, and its outputs into orders. */
export class Runner {
  state = FIRST_STATE;
  /** What the agent is launched with. */
  settings: Pick<Params<'thaw'>, 'agent' | 'env' | 'cwd'> = { agent: null, env: {} };
  cpuinfo = '';
  readonly connections: Connections;
  readonly log: AgentLog;
  readonly secrets: KnownSecrets;
  readonly message: MessageBytes;
  /** The slots that the guest has sent, until they are loaded. */
  #kept: (Buffer | undefined)[] | undefined = [];
  #stateInGuest = FIRST_STATE;
  #alarmAtMs: number | undefined;
  #restore = { asleepMs: 0, isDisconnected: false };
  #diskWrites = 0;
  /** Events that wait until the requests before them have been taken in. */
  readonly #news = new Map<Input['type'], Input>();

  /** `key` encrypts the slots that have secrets. */
  constructor(
    private readonly relay: Relay,
    private readonly key: Buffer,
  ) {
    this.connections = new Connections(relay);
    this.log = new AgentLog(relay);
    this.secrets = new KnownSecrets(relay, key);
    this.message = new MessageBytes(relay);
  }

  get isLoaded(): boolean {
    return this.#kept === undefined;
  }

  get hasInput(): boolean {
    return this.connections.isAnyDue || this.#news.size > 0;
  }

  /** The guest must hear at once of orders, and of an earlier alarm. Other changes follow from what it keeps. */
  get isCommitDue(): boolean {
    return this.relay.hasOrders || dueAtMs(this.state) < (this.#alarmAtMs ?? Infinity);
  }

  get isStateInGuest(): boolean {
    return this.state === this.#stateInGuest && !this.relay.hasOrders && this.relay.isConfirmed;
  }

  receive({ kind, id, value, bytes }: RelayEvent): void {
    if (kind === 'kept' && this.#kept && Object.values<number>(SLOT).includes(id)) this.#kept[id] = bytes;
    else if (kind === 'data') this.connections.received(id, bytes);
    else if (bytes.length > MAX_EVENT_BYTES) throw new ProtocolError(`the event "${kind}" is too large`);
    else if (kind === 'opened') this.connections.opened(id);
    else if (kind === 'ended') this.connections.received(id);
    else if (kind === 'hasOutput') this.log.hasNews = true;
    else if (kind === 'output' && this.isLoaded)
      this.log.append({ stream: id, offset: value, bytes }, this.secrets.redactor);
    else if (kind === 'exited')
      this.#news.set(kind, {
        type: kind,
        run: id,
        exit: parseFields(AgentExit, decodeFields(bytes)),
        tail: '',
      });
    else if (kind === 'blocked') this.#news.set(kind, { type: kind });
    else if (kind === 'alarm') this.#news.set(kind, { type: kind, hasOtherWork: value > 0 });
    else if (kind === 'restored') this.#restore = { asleepMs: value, isDisconnected: id > 0 };
    else if (kind === 'diskWrites') this.#diskWrites = value;
    else if (kind === 'cpuinfo') this.cpuinfo = bytes.toString('latin1');
    else throw new ProtocolError(`the event "${kind}" was not asked for`);
  }

  /** Call once the guest has answered a `recall`. Returns the latest announcement: `fresh`, or else the one it has kept. */
  load(fresh: Announcement | undefined): Announcement | undefined {
    const kept = this.#kept ?? [];
    this.#kept = undefined;
    this.state = this.#stateInGuest = parseSlot(SupervisorState, kept[SLOT.state]) ?? FIRST_STATE;
    this.secrets.load(kept[SLOT.secrets]);
    this.log.load(parseSlot(LogPosition, kept[SLOT.log]));
    this.step({ type: 'recalled' });
    return fresh ?? decrypt(this.key, Announcement, kept[SLOT.announcement]);
  }

  keepAnnouncement(announcement: Announcement): void {
    this.relay.order({ kind: 'keep', id: SLOT.announcement, bytes: encrypt(this.key, announcement) });
  }

  /** Does nothing if the state has taken this generation in. */
  takeAnnouncement({ secrets, ...announcement }: Announcement): void {
    if (announcement.generation.token === this.state.generation.token) return;
    this.secrets.note(secrets);
    this.step({ type: 'restored', ...announcement, ...this.#restore });
  }

  /** Takes in one request, or else one other event. */
  takeInput(): void {
    const [news] = this.connections.isAnyDue ? [] : this.#news.values();
    this.#take(news ?? this.connections.nextInput(busyConnections(this.state)));
  }

  /** Takes in an alarm, if one has come, ahead of the requests, so that a flood of requests delays no time limit. */
  takeAlarm(): void {
    this.#take(this.#news.get('alarm'));
  }

  step(input: Input, nowMs = this.relay.nowMs): void {
    const { state, outputs } = step(this.state, input, nowMs);
    this.state = state;
    for (const output of outputs) this.#carryOut(output);
    this.message.follow(state);
  }

  /** Call before each commit. */
  orderState(): void {
    const atMs = dueAtMs(this.state);
    if (atMs !== this.#alarmAtMs)
      this.relay.order({ kind: 'alarm', value: Number.isSafeInteger(Math.ceil(atMs)) ? atMs : 0 });
    this.#alarmAtMs = atMs;
    if (this.state === this.#stateInGuest) return;
    this.relay.order({ kind: 'keep', id: SLOT.state, bytes: Buffer.from(JSON.stringify(this.state)) });
    this.#stateInGuest = this.state;
  }

  get status(): Report['status'] {
    return { ...statusOf(this.state), diskWrites: this.#diskWrites || undefined };
  }

  report(afterRef = Infinity): Report {
    const { calls } = this.state;
    const requests = calls
      .filter(({ ref, answer }) => ref > afterRef && !answer)
      .map(({ ref, turn, operation, connection }): AgentRequest => {
        const body = connection === null ? undefined : this.connections.requestOn(connection).body;
        return { ref, turn, operation: body ? withBody(operation, body) : operation };
      });
    const report = { status: this.status, open: calls.map(({ ref }) => ref), requests, log: this.log.report };
    // A guest can push a count or an offset past the largest safe integer. The parsed copy is not returned, because
    // its keys have another order, and `poll` compares statuses as JSON.
    if (!Report.safeParse(report).success) throw new ProtocolError('a number in its report is out of range');
    return report;
  }

  #take(input: Input | undefined): void {
    if (!input) return;
    this.#news.delete(input.type);
    if (input.type === 'alarm') this.#alarmAtMs = undefined;
    // An estimate must not make a time limit pass.
    const nowMs = input.type === 'alarm' ? this.relay.toldMs : undefined;
    this.step(input.type === 'exited' ? { ...input, tail: this.log.tail } : input, nowMs);
  }

  #carryOut(output: Output): void {
    const { connections, relay } = this;
    switch (output.do) {
      case 'respond':
        return connections.respond(output.connection, this.message.toHttp(output, this.state));
      case 'startStream':
      case 'close':
        return connections[output.do](output.connection);
      case 'stream':
        return connections.stream(output.connection, output.line, output.isUrgent);
      case 'launch': {
        const { agent, env, cwd = '' } = this.settings;
        const bytes = encodeFields({ arg: agent?.command, env: envList(env), cwd });
        return relay.order({ kind: 'launch', id: output.run, bytes });
      }
      case 'note':
        return relay.order({ kind: 'note', bytes: Buffer.from(`[torpor] ${output.line}\n`) });
      case 'setRoute':
        return relay.order({ kind: 'setRoute', value: Number(output.isOpen) });
      case 'forgetOutput':
        return this.log.forget();
      case 'kill':
      case 'splitNextWrites':
      case 'awaitBlocked':
        return relay.order({ kind: output.do });
    }
  }
}

function parseSlot<T>(schema: z.ZodType<T>, json: Buffer | undefined): T | undefined {
  if (!json) return undefined;
  try {
    assertBounded(json, 'slot');
    return schema.parse(JSON.parse(json.toString()));
  } catch {
    throw new ProtocolError("the supervisor's state is not what a worker wrote");
  }
}
