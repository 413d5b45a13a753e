import type { Encoding, ExecVm, OnProcess } from '../../../../schemas/commands/table.js';
import { messageOf, TorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { LiveRequest } from '../../../../schemas/requests/live-exec.js';
import { positionKey } from '../../../../schemas/records/position.js';
import { heldSecretsOf } from '../../../../schemas/records/provenance.js';
import { type Cause, type PendingExec, viewOf } from '../../../../schemas/records/vm.js';
import type { Result } from '../../../../schemas/commands/results.js';
import type { Vm } from '../../../../schemas/values/views.js';
import { encodeJson } from '../../../../src/bus/storage/messages.js';
import { Outcome } from '../../../../src/bus/repositories/outcomes.js';
import { serve } from '../../../../src/bus/connection/rpc.js';
import { subjects } from '../../../../src/bus/streams/subjects.js';
import { liveVm } from '../../../../src/lifecycle/transitions/change.js';
import {
  execFinished,
  execStarted,
  pendingDone,
  pendingFailed,
} from '../../../../src/lifecycle/transitions/requests.js';
import type { ExecOutcome } from '../../../../schemas/guest/protocol.js';
import type { Redactor } from '../../../guest/channel/redactor.js';
import type { Guest } from '../../machines/guest.js';
import type { Services } from '../../services.js';
import type { Activity } from '../activity.js';
import type { Alarm } from '../alarm.js';
import type { Compute } from '../machine/compute.js';
import { type ExecPlan, planAction, planExec } from './exec-plan.js';
import { Job } from '../job.js';
import type { Ledger } from '../owned-record.js';
import { redactOutcome, redactText } from '../messages/redact-outcome.js';

interface Watch {
  guest: Guest;
  job: Job<ExecOutcome | null>;
  stopServing: (() => void) | undefined;
}

/** The VM's running commands. Each is in the record before it starts, and is never started a second time. */
export class Execs {
  readonly #watches = new Map<string, Watch>();

  constructor(
    private readonly services: Services,
    private readonly ledger: Ledger,
    private readonly compute: Compute,
    private readonly activity: Activity,
    private readonly alarm: Alarm,
  ) {}

  async start(body: ExecVm | OnProcess, cause: Cause): Promise<void> {
    const { guest } = this.compute;
    // Its machine has just been lost. The command comes up again after the recovery.
    if (!guest) return;
    const { spec, about, ...waiting } = 'action' in body ? planAction(body) : planExec(body, cause);
    const exec: PendingExec = { kind: 'exec', cause, ...waiting, finished: false };
    await this.ledger.commit(execStarted(this.ledger.vm, exec, about));
    this.#watch(guest, exec, spec);
  }

  /** Publishes the results of those that ended, and finds the others again after a sleep or an adoption. */
  async advance(): Promise<void> {
    const pending = (liveVm(this.ledger.record)?.pending ?? []).filter((entry) => entry.kind === 'exec');
    const { guest } = this.compute;
    for (const [id, watch] of this.#watches) {
      if (watch.guest !== guest || !pending.some(({ cause }) => cause.id === id)) this.#unwatch(id);
    }
    if (!guest) return;
    for (const exec of pending) {
      const outcome = this.#watches.get(exec.cause.id)?.job.outcome;
      if (!this.#watches.has(exec.cause.id)) this.#watch(guest, exec);
      else if (outcome?.ok)
        await this.#finish(guest, exec, outcome.value ?? 'its host stopped before it had started');
      else if (outcome && guest.endReason === undefined)
        await this.#finish(guest, exec, messageOf(outcome.error));
    }
  }

  close(): void {
    for (const id of this.#watches.keys()) this.#unwatch(id);
  }

  #watch(guest: Guest, { cause, live, timeoutMs }: PendingExec, spec?: ExecPlan['spec']): void {
    const key = positionKey(cause.position);
    const ended = guest.link.request('exec', { key, spec });
    // A live exec also waits for its reader, for as long as that takes.
    const watched = live || timeoutMs === null ? ended : guest.watch(ended, timeoutMs);
    const job = new Job(this.#redacted(watched), this.alarm);
    const subject = subjects.liveExec(this.ledger.name, cause.id);
    const stopServing = live
      ? serve(this.services.bus, subject, LiveRequest, (request) =>
          guest.link.request('execLive', { key, request }),
        )
      : undefined;
    this.#watches.set(cause.id, { guest, job, stopServing });
    this.activity.worked();
  }

  async #redacted(ended: Promise<ExecOutcome | null>): Promise<ExecOutcome | null> {
    const { secrets } = this.compute;
    const findRedactor = async (): Promise<Redactor | undefined> => {
      const vm = liveVm(this.ledger.record);
      return vm && heldSecretsOf(vm).length > 0 ? secrets?.redactor() : undefined;
    };
    const outcome = await ended.catch(async (error: unknown) => {
      const redactor = await findRedactor();
      throw redactor ? new Error(redactText(messageOf(error), redactor)) : error;
    });
    const redactor = await findRedactor();
    return outcome && redactor ? redactOutcome(outcome, redactor) : outcome;
  }

  #unwatch(id: string): void {
    this.#watches.get(id)?.stopServing?.();
    this.#watches.delete(id);
  }

  async #finish(guest: Guest, exec: PendingExec, outcome: ExecOutcome | string): Promise<void> {
    const ledger = this.ledger;
    const fail = (error: TorporError): Promise<void> =>
      ledger.commit(pendingFailed(ledger.vm, error.toJSON(), ({ cause }) => cause.id === exec.cause.id));
    if (typeof outcome === 'string') {
      await fail(new TorporError('interrupted', `The command did not run: ${outcome}.`));
    } else if (outcome.refusal) {
      await fail(new TorporError(outcome.refusal.code, outcome.refusal.message));
    } else {
      if (!exec.finished) await ledger.commit(execFinished(ledger.vm, exec, outcome));
      const result = fittedResult(viewOf(ledger.record), outcome, exec.encoding);
      await new Outcome(this.services.bus, 'result', ledger.name, exec.cause).settleJson(result);
      await ledger.commit(pendingDone(ledger.vm, exec));
    }
    this.#unwatch(exec.cause.id);
    this.activity.worked();
    // If this is cut off, the next restore forgets it.
    guest.link.request('execForget', { key: positionKey(exec.cause.position) }).catch(() => undefined);
  }
}

/** Control characters grow sixfold in JSON, so output within its own limit can still be too much for a message. */
function fittedResult(vm: Vm | undefined, outcome: ExecOutcome, encoding: Encoding): Result {
  const [out, err] = [Buffer.from(outcome.stdout, 'base64'), Buffer.from(outcome.stderr, 'base64')];
  for (let most: number = LIMITS.execOutputBytes; ; most = Math.floor(most / 2)) {
    const truncated = outcome.truncated || Math.max(out.length, err.length) > most;
    const [stdout, stderr] = [out.toString(encoding, 0, most), err.toString(encoding, 0, most)];
    const result = { ok: true as const, vm, ...outcome, stdout, stderr, encoding, truncated };
    if (most === 0 || encodeJson(result).length <= LIMITS.replyBytes) return result;
  }
}
