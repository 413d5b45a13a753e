import type { ErrorBody } from '../../../schemas/errors.js';
import type { CloudEvent, EventDraft } from '../../../schemas/events/events.js';
import type { Cause, EventCause } from '../../../schemas/records/cause.js';
import { positionKey, START } from '../../../schemas/records/position.js';
import type { AwakeVm, LiveVm, OwedResult, VmData, VmRecord } from '../../../schemas/records/vm.js';
import type { Sender } from '../../../schemas/values/sender.js';
import { toCloudEvent } from '../cloud-event.js';

/** What a transition does to a record. `vm` is merged into the record's VM. */
export interface Edits {
  record?: Partial<
    Pick<VmRecord, 'owner' | 'control' | 'inbox' | 'answered' | 'attempts' | 'vm' | 'forking'>
  >;
  vm?: Partial<VmData>;
  /** Events that report a change of the VM. They are numbered. */
  events?: (EventDraft & { cause?: EventCause | undefined; sender?: Sender | undefined })[];
  /** Events that report no change of a VM. */
  notices?: CloudEvent[];
  results?: OwedResult[];
}

declare const OPAQUE: unique symbol;

/**
 * One step from a record to the next, with the events and results that the step owes the bus. It is committed whole or
 * not at all. At run time it is its `Edits`, but only the named transitions in this folder can make or read one.
 */
export interface Change {
  readonly [OPAQUE]: true;
}

/** Where two changes set the same field, the later one wins. */
export function combine(...changes: (Change | undefined)[]): Change {
  const all = changes.filter((change) => change !== undefined) as Edits[];
  return {
    record: all.reduce<object>((record, change) => ({ ...record, ...change.record }), {}),
    vm: all.reduce<object>((vm, change) => ({ ...vm, ...change.vm }), {}),
    events: all.flatMap(({ events = [] }) => events),
    notices: all.flatMap(({ notices = [] }) => notices),
    results: all.flatMap(({ results = [] }) => results),
  } as Edits as Change;
}

/** Replaces the record's outbox, so the outbox of `before` must have been published. */
export function applyChange(before: VmRecord, change: Change, time: Date): VmRecord {
  const { events: drafts = [], notices = [], results = [], ...edits } = change as Edits;
  const record = { ...before, ...edits.record };
  const vm = record.vm && ({ ...record.vm, ...edits.vm } as VmData);
  const events = drafts.map((draft) => {
    if (!vm) throw new Error(`The event ${draft.kind} needs a VM.`);
    const sequence = ++vm.sequence;
    const id = `${vm.uid}-${sequence}`;
    const source = `/torpor/vms/${vm.uid}`;
    const { cause, sender } = draft;
    return toCloudEvent(draft, { id, source, subject: record.name, time, sequence, cause, sender });
  });
  return { ...record, vm, outbox: { events: [...events, ...notices], results } };
}

/** The record as `host` must write it to own the VM. The new owner still has to publish the outbox. */
export function claim(record: VmRecord | undefined, name: string, host: string): VmRecord {
  if (record) return { ...record, owner: host, epoch: record.epoch + 1 };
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
    outbox: { events: [], results: [] },
  };
}

/** The VM that has the record's name now, unless it is deleted. */
export function liveVm(record: VmRecord): LiveVm | undefined {
  return record.vm && record.vm.state !== 'deleted' ? record.vm : undefined;
}

/** An event about a request that changed no VM. Its id and time come from the request, so a repeat is the same. */
export function notice(draft: EventDraft, subject: string, cause: Cause): CloudEvent {
  const id = `${draft.kind}-${positionKey(cause.position)}`;
  const time = new Date(cause.position.timeUs / 1000);
  return toCloudEvent(draft, { id, source: '/torpor/bus', subject, time, cause });
}

export function rejection(command: string, name: string, cause: Cause, error: ErrorBody): CloudEvent {
  return notice({ kind: 'command.rejected', data: { command, id: cause.id, error } }, name, cause);
}

/** Whether the record says that a machine runs for the VM. A VM that is only starting has run none of the agent's code. */
export function isAwake(vm: VmData | null | undefined): vm is AwakeVm {
  return vm?.state === 'running' || vm?.state === 'hibernating';
}
