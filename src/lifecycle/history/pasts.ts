// A "past" is the template, agent and options that a VM had at one of its own snapshots. It lets the VM go back across
// a replacement (a promotion, rollback, boot or upgrade). The record is written with every message, so a past holds
// only the options that differ, and snapshots with the same past share it.
import { LIMITS } from '../../../schemas/limits.js';
import { heldSecretsOf, provenanceOf } from '../../../schemas/records/provenance.js';
import type { OptionChange, Past, VmData } from '../../../schemas/records/vm.js';
import { Options } from '../../../schemas/values/options.js';
import type { Kept } from '../../../schemas/values/views.js';
import type { Origin } from '../origin.js';
import { sourcesOf, withSourcesFrom } from '../upgrade/options.js';
import { keptSnapshots, keptWith } from './kept-snapshots.js';

/** When the pasts take more of the record than this, the oldest go, with their snapshots. The newest always stays. */
const PASTS_BYTES = 2 * LIMITS.optionsBytes;

/** Keeps the options that only a later release knows. */
const StoredOptions = Options.loose();

type Values = Record<string, unknown>;
type History = Pick<VmData, 'earlier' | 'kept' | 'pasts'>;

export interface OwnOrigin extends Origin, Pick<VmData, 'filesOnly'> {
  /** The origin is one of the VM's own snapshots, so the VM takes all its options. */
  isOwn?: true;
}

/** One of the VM's `earlier` or `kept` snapshots, with the template, agent and options that go with it. */
export function ownOrigin(vm: VmData, name: string): OwnOrigin | undefined {
  const digest = [...(vm.kept ?? []), ...(vm.earlier ?? [])].find((each) => each.name === name)?.digest;
  if (digest === undefined) return undefined;
  const past = pastOf(vm, name);
  const { template, agent, filesOnly, command, http, cwd } = past;
  const before = undone(vm.options, past.changes);
  const options = { ...before, command, http, cwd, memoryMib: Math.max(before.memoryMib, past.memoryMib) };
  const revertedOptions = differences(vm.options, options).map(({ option, variable }) =>
    variable === undefined ? option : `${option}.${variable}`,
  );
  return {
    name,
    digest,
    template,
    agent,
    options,
    filesOnly,
    parent: vm.parent,
    family: vm.family,
    ...provenanceOf(past),
    optionSources: withSourcesFrom(sourcesOf(vm), sourcesOf({ ...past, options }), revertedOptions),
    narrowing: revertedOptions.includes('network') ? past.narrowing : vm.narrowing,
    isOwn: true,
  };
}

/** What the VM remembers once its stored snapshot is kept as `newest`, and its options are `next`. */
export function remembered(vm: VmData, newest: Kept, next: Options): History {
  const kept = keptWith(newest, vm.kept ?? []);
  const earlier = keptSnapshots(vm.earlier ?? [], next);
  const filesOnly = (vm.stored.foreign && vm.filesOnly) || undefined;
  const pastsByJson = new Map<string, Past>();
  let bytes = 0;
  for (const { name } of [...kept, ...earlier]) {
    const known = name === newest.name ? { ...presentOf(vm), filesOnly } : pastOf(vm, name);
    const past: Past = { ...known, snapshots: [], changes: changes(undone(vm.options, known.changes), next) };
    const key = JSON.stringify(past);
    if (!pastsByJson.has(key)) {
      if (bytes > 0 && bytes + Buffer.byteLength(key) > PASTS_BYTES) continue;
      bytes += Buffer.byteLength(key);
      pastsByJson.set(key, past);
    }
    pastsByJson.get(key)?.snapshots.push(name);
  }
  const pasts = [...pastsByJson.values()];
  const hasPast = ({ name }: { name: string }): boolean =>
    pasts.some(({ snapshots }) => snapshots.includes(name));
  return { kept: kept.filter(hasPast), earlier: earlier.filter(hasPast), pasts };
}

function pastOf(vm: VmData, snapshot: string): Past {
  return vm.pasts?.find(({ snapshots }) => snapshots.includes(snapshot)) ?? presentOf(vm);
}

function presentOf(vm: VmData): Past {
  const { template, agent } = vm;
  const { command, http, cwd, memoryMib } = vm.options;
  // Lists every secret that the VM holds, as `secrets` may be another list by the time that it goes back.
  const provenance = { ...provenanceOf(vm), formerSecrets: heldSecretsOf(vm) };
  return { snapshots: [], template, agent, command, http, cwd, memoryMib, changes: [], ...provenance };
}

/**
 * A past has its own `command`, `http` and `cwd`, which go with its agent whatever was updated since.
 * Going back never returns a grant of `agents` that the operator has taken away.
 */
function changes(from: Options, to: Options): OptionChange[] {
  return differences(from, to).filter(({ option }) => !['command', 'http', 'cwd', 'agents'].includes(option));
}

function differences(from: Options, to: Options): OptionChange[] {
  const differing = (before: Values, after: Values): [string, Pick<OptionChange, 'from' | 'to'>][] =>
    Object.keys({ ...before, ...after })
      .filter((key) => !isSame(before[key], after[key]))
      .map((key) => [key, { from: before[key], to: after[key] }]);
  return [
    ...differing(from, to)
      .filter(([option]) => option !== 'env')
      .map(([option, values]) => ({ option, ...values })),
    ...differing(from.env, to.env).map(([variable, values]) => ({ option: 'env', variable, ...values })),
  ];
}

/** Undoes `changed`. An option that was updated since keeps its value, so going back never reopens a closed network. */
function undone(options: Options, changed: OptionChange[]): Options {
  const own = new Map<string, unknown>(Object.entries(options));
  const env = new Map<string, unknown>(Object.entries(options.env));
  for (const { option, variable, from, to } of changed) {
    const values = variable === undefined ? own : env;
    const key = variable ?? option;
    if (!isSame(values.get(key), to)) continue;
    if (from === undefined) values.delete(key);
    else values.set(key, from);
  }
  return StoredOptions.parse({ ...Object.fromEntries(own), env: Object.fromEntries(env) });
}

export function isSame(one: unknown, other: unknown): boolean {
  return JSON.stringify(one) === JSON.stringify(other);
}
