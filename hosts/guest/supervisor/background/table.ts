import { LIMITS } from '../../../../schemas/limits.js';
import type { GuestExecResult, ExecSpec, ProcessSpec } from '../../../../schemas/guest/protocol.js';
import type { Run } from '../exec.js';
import { Attachment, NO_OUTPUT } from './attachment.js';
import { BackgroundProcess } from './process.js';

/** So many of those that ended keep all the output that they had. */
const RECENT = 4;

/** The background processes, oldest first. They do not keep the VM awake. */
export class ProcessTable {
  readonly #all = new Map<string, BackgroundProcess>();

  get anyRunning(): boolean {
    return this.#those('running').length > 0;
  }

  start(id: string, spec: ExecSpec): Run {
    if (this.#all.get(id)?.view.exit === null)
      return refuse('conflict', `A process ${id} is running. Stop it, or use another id.`);
    if (this.#those('running').length >= LIMITS.processes)
      return refuse(
        'queue_full',
        `${LIMITS.processes} background processes run, which is the limit. Stop one.`,
      );
    this.#all.delete(id);
    for (const old of this.#those('ended').slice(0, -RECENT)) old.shrink();
    for (const old of this.#those('ended').slice(0, -LIMITS.processes)) this.#all.delete(old.view.id);
    const started = new BackgroundProcess(id, spec);
    this.#all.set(id, started);
    return report([started]);
  }

  act({ action, process: id = '', from, signal, graceMs }: ProcessSpec): Run {
    if (action === 'list') return report([...this.#all.values()]);
    const found = this.#all.get(id);
    if (!found) return refuse('not_found', `There is no process ${id}. List them with "torpor process ls".`);
    if (action === 'attach') return new Attachment(found, from);
    if (signal) found.process.signal(signal);
    return report([found], action === 'stop' ? found.stop(graceMs ?? Infinity) : undefined);
  }

  clear(): void {
    this.#all.clear();
  }

  #those(state: 'running' | 'ended'): BackgroundProcess[] {
    return [...this.#all.values()].filter(({ view }) => (view.exit === null) === (state === 'running'));
  }
}

function report(processes: BackgroundProcess[], once = Promise.resolve()): Run {
  return runOf(once.then(() => ({ ...NO_OUTPUT, processes: processes.map(({ view }) => view) })));
}

function refuse(code: NonNullable<GuestExecResult['refusal']>['code'], message: string): Run {
  return runOf(Promise.resolve({ ...NO_OUTPUT, refusal: { code, message } }));
}

function runOf(outcome: Promise<GuestExecResult>): Run {
  return { outcome, running: false, cancel: () => undefined };
}
