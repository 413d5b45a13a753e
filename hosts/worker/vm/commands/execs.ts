import type { Encoding } from '../../../../schemas/commands/fields.js';
import type { PublishedResult } from '../../../../schemas/commands/table.js';
import type { ExecVm } from '../../../../schemas/commands/vm/exec.js';
import type { OnProcess } from '../../../../schemas/commands/vm/process.js';
import { messageOf, TorporError } from '../../../../schemas/errors.js';
import type { GuestExecResult } from '../../../../schemas/guest/protocol.js';
import { LIMITS } from '../../../../schemas/limits.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { positionKey } from '../../../../schemas/records/position.js';
import { heldSecretsOf } from '../../../../schemas/records/provenance.js';
import { type PendingExec, viewOf } from '../../../../schemas/records/vm.js';
import type { Vm } from '../../../../schemas/values/views.js';
import type { StopServing } from '../../../../src/bus/connection/rpc.js';
import { encodeJson } from '../../../../src/bus/stored.js';
import {
  assertMayPend,
  execFinished,
  execStarted,
  pendingDone,
  pendingFailed,
} from '../../../../src/lifecycle/transitions/commands.js';
import type { Redactor } from '../../../../src/supervisor/redactor.js';
import type { Span } from '../../../../src/tracing/tracing.js';
import type { Guest } from '../../machines/guest.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { Job } from '../job.js';
import type { VmMachine } from '../machine/machine.js';
import type { Unplaced } from '../machine/placement.js';
import { type ExecPlan, planAction, planExec } from './exec-plan.js';
import { RecordedText } from './recorded-text.js';
import { redactOutcome, redactText } from './redact-outcome.js';
import { isUpToDate, type UpToDateDeps } from './up-to-date.js';

export type ExecsDeps = UpToDateDeps &
  Pick<ActorServices, 'activity' | 'doorbell' | 'recording' | 'telemetry'> &
  BusWith<'live' | 'results'> & { machine: Pick<VmMachine, 'guest' | 'secrets' | 'wake'> };

interface Watch {
  guest: Guest;
  job: Job<GuestExecResult | null>;
  stopServing: StopServing | undefined;
}

/** The VM's running execs. Each is in the record before it starts, and is never started a second time. */
export class Execs {
  readonly #watches = new Map<string, Watch>();

  constructor(private readonly deps: ExecsDeps) {}

  /** Runs `vm.exec` and `vm.process`. The command is pending from here on, and `advance` gives its result. */
  async start(body: ExecVm | OnProcess, queued: Cause): Promise<Unplaced | undefined> {
    const { record, recording, machine, telemetry } = this.deps;
    const cause = telemetry.taken(record.name, 'exec', queued, queued.position);
    assertMayPend(record.name, record.vm);
    if (!(await isUpToDate(this.deps, 'awake'))) return machine.wake(cause);
    const { guest } = machine;
    // The machine has just been lost. The command comes up again after the recovery.
    if (!guest) return undefined;
    const span = telemetry.exec(record.name, cause);
    const { spec, details, ...fields } =
      'action' in body ? planAction(body) : planExec(body, span.traceparent);
    const isRecorded = 'command' in body && recording.has('calls');
    const commandLine = isRecorded
      ? new RecordedText(await machine.secrets?.redactor()).commandLine(body)
      : {};
    const exec: PendingExec = { kind: 'exec', cause, ...fields, finished: false };
    await record.commit(execStarted(record.vm, exec, { ...details, ...commandLine }));
    void this.#watch(guest, exec, spec).settled.then((ended) => endSpan(span, ended));
    return undefined;
  }

  /** Publishes the results of execs that have ended, and finds the others again after a sleep or an adoption. */
  async advance(): Promise<void> {
    const pending = (this.deps.record.liveVm?.pending ?? []).filter((entry) => entry.kind === 'exec');
    const { guest } = this.deps.machine;
    for (const [id, watch] of this.#watches) {
      if (watch.guest !== guest || !pending.some(({ cause }) => cause.id === id)) this.#unwatch(id);
    }
    if (!guest) return;
    for (const exec of pending) {
      const result = this.#watches.get(exec.cause.id)?.job.result;
      if (!this.#watches.has(exec.cause.id)) this.#watch(guest, exec);
      else if (result?.status === 'fulfilled')
        await this.#finish(guest, exec, result.value ?? 'its host stopped before it had started');
      else if (result && guest.endReason === undefined)
        await this.#finish(guest, exec, messageOf(result.reason));
    }
  }

  close(): void {
    for (const id of this.#watches.keys()) this.#unwatch(id);
  }

  /** With `spec`, starts the exec. Without it, only waits for an exec that the guest already has. */
  #watch(guest: Guest, { cause, live, timeoutMs }: PendingExec, spec?: ExecPlan['spec']): Watch['job'] {
    const key = positionKey(cause.position);
    const ended = guest.execs.run(key, spec);
    // A live exec also waits for its reader, for as long as that takes.
    const watched = live || timeoutMs === null ? ended : guest.giveUpIfHung(ended, timeoutMs);
    const job = new Job(this.#redacted(watched), this.deps.doorbell);
    const endpoint = live ? this.deps.bus.live.exec(this.deps.record.name, cause.id) : undefined;
    const stopServing = endpoint?.serve((request) =>
      // A request that arrives as the watch ends must not reach a guest that the VM may have left.
      this.#watches.get(cause.id)?.job === job
        ? guest.execs.live(key, request)
        : Promise.resolve({ ok: true, again: true }),
    );
    this.#watches.set(cause.id, { guest, job, stopServing });
    this.deps.activity.worked();
    return job;
  }

  async #redacted(ended: Promise<GuestExecResult | null>): Promise<GuestExecResult | null> {
    const { secrets } = this.deps.machine;
    const findRedactor = async (): Promise<Redactor | undefined> => {
      const vm = this.deps.record.liveVm;
      return vm && heldSecretsOf(vm).length > 0 ? secrets?.redactor() : undefined;
    };
    const outcome = await ended.catch(async (error: unknown) => {
      const redactor = await findRedactor();
      throw redactor ? new Error(redactText(messageOf(error), redactor, LIMITS.errorCharacters)) : error;
    });
    const redactor = await findRedactor();
    return outcome && redactor ? redactOutcome(outcome, redactor) : outcome;
  }

  #unwatch(id: string): void {
    void this.#watches.get(id)?.stopServing?.();
    this.#watches.delete(id);
  }

  /** A string for `outcome` says why the exec did not run. */
  async #finish(guest: Guest, exec: PendingExec, outcome: GuestExecResult | string): Promise<void> {
    const { record } = this.deps;
    const fail = (error: TorporError): Promise<void> =>
      record.commit(pendingFailed(record.vm, error.toJSON(), ({ cause }) => cause.id === exec.cause.id));
    if (typeof outcome === 'string') {
      await fail(new TorporError('interrupted', `The command did not run: ${outcome}.`));
    } else if (outcome.refusal) {
      await fail(new TorporError(outcome.refusal.code, outcome.refusal.message));
    } else {
      if (!exec.finished) await record.commit(execFinished(record.vm, exec, outcome));
      const result = fittedResult(viewOf({ ...record.value, vm: record.vm }), outcome, exec.encoding);
      await this.deps.bus.results.slot(record.name, exec.cause).settleJson(result);
      await record.commit(pendingDone(record.vm, exec));
    }
    this.#unwatch(exec.cause.id);
    this.deps.activity.worked();
    // A failure is harmless: the next restore makes the guest forget the exec anyway.
    guest.execs.forget(positionKey(exec.cause.position)).catch(() => undefined);
  }
}

function endSpan(span: Span, ended: PromiseSettledResult<GuestExecResult | null>): void {
  const outcome = ended.status === 'fulfilled' ? ended.value : null;
  const error = outcome ? outcome.refusal?.code : 'interrupted';
  span.end({ error, attributes: { 'process.exit.code': outcome?.exitCode } });
}

/** Halves the output until the result fits a message. Control characters grow sixfold in JSON, so it may not at first. */
function fittedResult(vm: Vm, outcome: GuestExecResult, encoding: Encoding): PublishedResult<'vm.exec'> {
  const out = Buffer.from(outcome.stdout, 'base64');
  const err = Buffer.from(outcome.stderr, 'base64');
  for (let maxBytes: number = LIMITS.execOutputBytes; ; maxBytes = Math.floor(maxBytes / 2)) {
    const truncated = outcome.truncated || Math.max(out.length, err.length) > maxBytes;
    const stdout = out.toString(encoding, 0, maxBytes);
    const stderr = err.toString(encoding, 0, maxBytes);
    const result = { ok: true as const, vm, ...outcome, stdout, stderr, encoding, truncated };
    if (maxBytes === 0 || encodeJson(result).length <= LIMITS.replyBytes) return result;
  }
}
