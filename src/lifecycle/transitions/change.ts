import type { ErrorBody } from '../../../schemas/errors.js';
import type { CloudEvent, EventDraft } from '../../../schemas/events/events.js';
import { positionKey, START } from '../../../schemas/records/position.js';
import type { Cause, OwedResult, VmData, VmRecord } from '../../../schemas/records/vm.js';
import { toCloudEvent } from '../cloud-event.js';

/** One step from a record to the next, with what the step owes the bus. It is committed whole or not at all. */
export interface Change {
  record?: Partial<Pick<VmRecord, 'owner' | 'control' | 'inbox' | 'answered' | 'attempts' | 'vm'>>;
  vm?: Partial<VmData>;
  /** Changes of the VM, which are numbered. */
  events?: (EventDraft & { cause?: Cause | undefined })[];
  /** Events that are no change of a VM. */
  notices?: CloudEvent[];
  results?: OwedResult[];
}

export function combine(...changes: Change[]): Change {
  return changes.reduce((all, change) => ({
    record: { ...all.record, ...change.record },
    vm: { ...all.vm, ...change.vm },
    events: [...(all.events ?? []), ...(change.events ?? [])],
    notices: [...(all.notices ?? []), ...(change.notices ?? [])],
    results: [...(all.results ?? []), ...(change.results ?? [])],
  }));
}

/** The outbox is replaced, so the one before must have been published. */
export function applyChange(before: VmRecord, change: Change, time: Date): VmRecord {
  const record = { ...before, ...change.record };
  const vm = record.vm && { ...record.vm, ...change.vm };
  const events = (change.events ?? []).map((draft) => {
    if (!vm) throw new Error(`The event ${draft.kind} needs a VM.`);
    const sequence = ++vm.sequence;
    const source = `/torpor/vms/${vm.uid}`;
    return toCloudEvent(draft, {
      id: `${vm.uid}-${sequence}`,
      source,
      subject: record.name,
      time,
      sequence,
      cause: draft.cause,
    });
  });
  return {
    ...record,
    vm,
    outbox: { events: [...events, ...(change.notices ?? [])], results: change.results ?? [] },
  };
}

/** The record as `host` must write it to own the VM. The outbox stays owed. */
export function claim(record: VmRecord | undefined, name: string, host: string): VmRecord {
  if (!record) {
    const outbox = { events: [], results: [] };
    return {
      format: 1,
      name,
      owner: host,
      epoch: 1,
      control: START,
      inbox: START,
      answered: START,
      attempts: null,
      vm: null,
      outbox,
    };
  }
  return { ...record, owner: host, epoch: record.epoch + 1 };
}

/** The VM that the name stands for now. */
export function liveVm(record: VmRecord): VmData | undefined {
  return record.vm && record.vm.state !== 'deleted' ? record.vm : undefined;
}

/** An event about a request that changed no VM. Its id and time come from the request, so a repeat is the same. */
export function notice(draft: EventDraft, subject: string, cause: Cause): CloudEvent {
  const id = `${draft.kind}-${positionKey(cause.position)}`;
  return toCloudEvent(draft, {
    id,
    source: '/torpor/bus',
    subject,
    time: new Date(cause.position.timeUs / 1000),
    cause,
  });
}

export function rejection(command: string, name: string, cause: Cause, error: ErrorBody): CloudEvent {
  return notice({ kind: 'command.rejected', data: { command, id: cause.id, error } }, name, cause);
}

/** Whether the record says that a machine runs for it. One that is only starting has run none of the agent's code. */
export function isAwake(vm: VmData | null): boolean {
  return vm?.state === 'running' || vm?.state === 'hibernating';
}
