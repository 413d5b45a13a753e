// Makes an event of each call through a tunnel, if the operator has asked for that, and a span of each command.
import { randomUUID } from 'node:crypto';
import { callKindOf } from '../../../../schemas/events/call-kinds.js';
import type { EventDraft } from '../../../../schemas/events/events.js';
import { MIB } from '../../../../schemas/limits.js';
import type { OpenTunnel } from '../../../../schemas/records/tunnel.js';
import { decodeFields, type Fields } from '../../../../schemas/tunnel/fields.js';
import { FRAME, type Frame, ProtocolError } from '../../../../schemas/tunnel/packets.js';
import { ExitFields } from '../../../../schemas/tunnel/results.js';
import { Traceparent } from '../../../../schemas/values/names.js';
import { toCloudEvent } from '../../../../src/lifecycle/cloud-event.js';
import type { Span } from '../../../../src/tracing/tracing.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { RecordedText } from '../commands/recorded-text.js';
import type { VmMachine } from '../machine/machine.js';

/** The guest refuses a longer request. */
const MAX_REQUEST_BYTES = MIB;
/** A guest has no more open streams than this. */
const MAX_SPANS = 4096;
const TRACE_VARIABLE = 'TRACEPARENT=';

export type CallLogDeps = Pick<ActorServices, 'record' | 'recording' | 'telemetry'> &
  BusWith<'events'> & { machine: Pick<VmMachine, 'secrets'> };

export class CallLog {
  readonly #uid: string;
  readonly #spans = new Map<number, Span>();
  #pieces: Buffer[] = [];
  #bytes = 0;

  constructor(
    private readonly deps: CallLogDeps,
    private readonly tunnel: OpenTunnel,
  ) {
    this.#uid = deps.record.vm.uid;
  }

  /** Takes each of the client's frames once. Returns the function that stores their events, if they have any. */
  fromClient(frames: Frame[]): (() => Promise<void>) | undefined {
    const { recording, telemetry } = this.deps;
    if (!recording.has('calls') && !telemetry.isTracing) return undefined;
    const requests = frames.map((frame) => this.#requestEndedBy(frame)).filter((each) => each !== undefined);
    if (requests.length === 0 || !recording.has('calls')) return undefined;
    return () => this.#publish(requests);
  }

  fromGuest(frames: Frame[]): void {
    for (const { type, stream, payload } of this.#spans.size > 0 ? frames : []) {
      const span = type === FRAME.close ? this.#spans.get(stream) : undefined;
      if (!span) continue;
      this.#spans.delete(stream);
      const exitCode = ExitFields.safeParse({ ...fieldsIn(payload) }).data?.exitCode;
      span.end({ attributes: { 'process.exit.code': exitCode } });
    }
  }

  /** A command that goes on without this relay has a span only until now. */
  close(): void {
    for (const span of this.#spans.values()) span.end();
    this.#spans.clear();
  }

  #requestEndedBy({ type, stream, payload }: Frame): Fields | undefined {
    if (type !== FRAME.open && type !== FRAME.more) return undefined;
    this.#bytes += payload.length;
    if (this.#bytes <= MAX_REQUEST_BYTES) this.#pieces.push(Buffer.from(payload));
    if (type === FRAME.more) return undefined;
    const request = fieldsIn(Buffer.concat(this.#pieces));
    [this.#pieces, this.#bytes] = [[], 0];
    if (request.op?.join() === 'run' && this.#spans.size < MAX_SPANS) this.#beginSpan(stream, request);
    return request;
  }

  /** A tunnel is shared by many calls, so a command's own trace is the one in its variables. */
  #beginSpan(stream: number, { env = [] }: Fields): void {
    const { record, telemetry } = this.deps;
    const variable = env.map(String).find((each) => each.startsWith(TRACE_VARIABLE));
    const traceparent = Traceparent.safeParse(variable?.slice(TRACE_VARIABLE.length)).data;
    this.#spans.set(stream, telemetry.exec(record.name, { id: this.tunnel.id, traceparent }));
  }

  async #publish(requests: Fields[]): Promise<void> {
    const { bus, machine, record } = this.deps;
    const redactor = await machine.secrets?.redactor();
    const envelope = { source: `/torpor/vms/${this.#uid}`, subject: record.name, cause: this.tunnel };
    for (const request of requests) {
      const draft = this.#describe(request, new RecordedText(redactor));
      await bus.events.publish(toCloudEvent(draft, { ...envelope, id: randomUUID(), time: new Date() }));
    }
  }

  #describe(request: Fields, text: RecordedText): EventDraft {
    const field = (name: string): string | undefined => text.take(request[name]?.[0]);
    const call = { uid: this.#uid, tunnel: this.tunnel.id, op: field('op') ?? 'other' };
    const kind = callKindOf(call.op);
    if (kind === 'command') {
      const { arg: command = [], cwd: [cwd] = [], user: [user] = [] } = request;
      const data = { ...call, process: field('background'), ...text.commandLine({ command, cwd, user }) };
      return { kind: 'command.started', data };
    }
    if (kind === undefined) {
      const data = { ...call, process: field('process'), port: field('port'), truncated: text.truncated };
      return { kind: 'tunnel.called', data };
    }
    const data = {
      ...call,
      path: field('path'),
      to: field('to'),
      cwd: field('cwd'),
      truncated: text.truncated,
    };
    return { kind: kind === 'read' ? 'file.read' : 'file.written', data };
  }
}

/** What cannot be read here is refused by the guest too. */
function fieldsIn(payload: Buffer): Fields {
  try {
    return decodeFields(payload);
  } catch (error) {
    if (error instanceof ProtocolError) return {};
    throw error;
  }
}
