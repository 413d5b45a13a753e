// The steps that bring the records of version 1 up to date. Each leaves alone a record that it has already changed.
import type { UsedId } from '../../../../schemas/records/agent.js';
import { emptiedVersion } from '../../../../schemas/records/template.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { isName, UNREADABLE_NAME } from '../../../../schemas/values/names.js';
import { DEFAULT_OPTIONS, type Options } from '../../../../schemas/values/options.js';
import type { TemplateVersion } from '../../../../schemas/values/views.js';
import { provenanceFromTemplate } from '../../../lifecycle/upgrade/options.js';
import type { Bus } from '../../bus.js';
import { streamsOf } from '../../storage/stream.js';
import { encodeJson } from '../../stored.js';
import { subjects } from '../subjects.js';

/** This step compares options with those of templates and snapshots, so it runs before `removeOptionsOfDeleted`. */
export async function recordOptionSources(bus: Bus): Promise<void> {
  const { vms, snapshots } = bus;
  const optionsOf = async ({ name, version }: TemplateVersion): Promise<Options> =>
    (await bus.templates.get(name))?.value.versions.find((entry) => entry.version === version)?.options ??
    DEFAULT_OPTIONS;

  for await (const { value, revision } of vms.entries()) {
    const { vm } = value;
    if (!vm || vm.state === 'deleted' || vm.optionSources) continue;
    const found = vm.parent && (await snapshots.get(vm.parent.snapshot))?.value;
    const snapshot = found?.uid === vm.parent?.uid ? found : undefined;
    const inherited = vm.parent ? (snapshot?.options ?? vm.options) : undefined;
    const sources = provenanceFromTemplate(vm.options, await optionsOf(vm.template), inherited);
    await vms.put(value.name, { ...value, vm: { ...vm, ...sources } }, revision);
  }
  for await (const { value, revision } of snapshots.entries()) {
    if (value.deletedBy || value.optionSources) continue;
    const sources = provenanceFromTemplate(value.options, await optionsOf(value.template));
    await snapshots.put(value.name, { ...value, ...sources }, revision);
  }
}

export async function removeOptionsOfDeleted(bus: Bus): Promise<void> {
  const isSame = (a: unknown, b: unknown): boolean => JSON.stringify(a) === JSON.stringify(b);
  for await (const { value, revision } of bus.vms.entries()) {
    if (value.vm?.state !== 'deleted' || isSame(value.vm.options, DEFAULT_OPTIONS)) continue;
    await bus.vms.put(value.name, { ...value, vm: { ...value.vm, options: DEFAULT_OPTIONS } }, revision);
  }
  for await (const record of bus.snapshots.entries())
    if (record.value.deletedBy) await bus.snapshots.emptyWhenUnused(record);
  for await (const { value, revision } of bus.templates.entries()) {
    const versions = value.versions.map((entry) => (entry.deletedBy ? emptiedVersion(entry) : entry));
    if (!isSame(versions, value.versions))
      await bus.templates.put(value.name, { ...value, versions }, revision);
  }
}

/** Version 1 kept a record of every name that was ever addressed. This step deletes those with no VM, owner or message. */
export async function removeUnusedNames(bus: Bus): Promise<void> {
  for await (const { value, revision } of bus.vms.entries()) {
    const { name, vm, owner } = value;
    if (vm || owner !== null || (await streamsOf(bus).inbox.next(subjects.inbox(name)))) continue;
    await bus.vms.purge(name, revision);
  }
}

/** Version 1 knew a used id only by its response, which can now be removed early. This step stores the ids separately. */
export async function recordUsedIds(bus: Bus): Promise<void> {
  const { results, replies, ids } = streamsOf(bus);
  for (const kind of ['result', 'reply'] as const) {
    for await (const { subject, headers } of (kind === 'result' ? results : replies).each('>')) {
      const [name, id] = subject.split('.').slice(-2);
      const receipt = headerValue(headers, HEADER.receipt);
      if (receipt === undefined || !isName(id) || !(name === UNREADABLE_NAME || isName(name))) continue;
      const record: UsedId = { format: 1, receipt };
      await ids.publishAfter(subjects.usedId(kind, name, id), encodeJson(record), [], 0);
    }
  }
}
