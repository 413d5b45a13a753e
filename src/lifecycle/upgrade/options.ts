// Tracks who set each option, and works out from that which options a VM has after an upgrade.
import type { Configured, OptionSources, Provenance } from '../../../schemas/records/provenance.js';
import { DEFAULT_OPTIONS, Options } from '../../../schemas/values/options.js';
import { grantedNetwork, narrowerOf } from '../admission/network-policy.js';
import { formerFoldersAfter } from './kept-folders.js';

const ENV_PREFIX = 'env.';

/**
 * An option that the VM was given stays. Otherwise the new template's applies, if the template sets it to something
 * other than the default. Otherwise one that the VM inherited stays. A network that anyone narrowed never widens.
 */
export function upgraded(vm: Configured, template: Options): Configured {
  const { given, inherited } = sourcesOf(vm);
  const setByTemplate = new Set(differences(template, DEFAULT_OPTIONS));
  const stillInherited = inherited.filter((name) => name === 'network' || !setByTemplate.has(name));
  const kept = new Set([...given, ...stillInherited]);
  const settings = settingsOf({ ...vm.options, network: grantedNetwork(vm) });
  const own = [...settings].filter(([name]) => kept.has(name));
  const merged = optionsOf(new Map([...settingsOf(template), ...own]));

  const isSetByBoth = inherited.includes('network') && setByTemplate.has('network');
  const granted = isSetByBoth ? narrowerOf(merged.network, template.network) : merged.network;
  const { narrowing } = vm;
  const options = { ...merged, network: narrowing ? narrowerOf(vm.options.network, granted) : granted };
  return {
    options,
    optionSources: { given, inherited: stillInherited },
    narrowing: narrowing && { ...narrowing, from: narrowerOf(narrowing.from, granted), granted },
    formerFolders: formerFoldersAfter(vm, options),
  };
}

/**
 * For a record that has no `optionSources`: guesses them by comparing values. `snapshot` has the options of the
 * snapshot that a fork was made from, if they are known.
 */
export function provenanceFromTemplate(options: Options, template: Options, snapshot = template): Provenance {
  const given = differences(options, snapshot);
  return { optionSources: { given, inherited: without(differences(options, template), given) } };
}

/** If no sources are recorded, each option that differs from the default counts as inherited, so none is dropped. */
export function sourcesOf({ options, optionSources }: Configured): OptionSources {
  return optionSources ?? { given: [], inherited: differences(options, DEFAULT_OPTIONS) };
}

export function withGiven({ given, inherited }: OptionSources, options: Partial<Options>): OptionSources {
  const names = [...settingsOf(options).keys()];
  return { given: [...given, ...without(names, given)], inherited: without(inherited, names) };
}

/** The sources of a VM that takes the options `names` over from a snapshot. */
export function withSourcesFrom(own: OptionSources, other: OptionSources, names: string[]): OptionSources {
  const list = (kind: keyof OptionSources): string[] => [
    ...without(own[kind], names),
    ...names.filter((name) => other[kind].includes(name)),
  ];
  return { given: list('given'), inherited: list('inherited') };
}

function without(names: string[], others: string[]): string[] {
  const leftOut = new Set(others);
  return names.filter((name) => !leftOut.has(name));
}

/** The names of the settings in `options` that `base` lacks or has with another value. */
function differences(options: Options, base: Options): string[] {
  const others = settingsOf(base);
  return [...settingsOf(options)]
    .filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(others.get(name)))
    .map(([name]) => name);
}

/** One entry for each option that has a value, and for each variable. */
function settingsOf({ env = {}, ...others }: Partial<Options>): Map<string, unknown> {
  return new Map<string, unknown>([
    ...Object.entries<unknown>(others).filter(([, value]) => value !== undefined),
    ...Object.entries(env).map(([name, value]) => [ENV_PREFIX + name, value] as const),
  ]);
}

function optionsOf(settings: Map<string, unknown>): Options {
  const variables = [...settings].filter(([name]) => name.startsWith(ENV_PREFIX));
  const env = Object.fromEntries(variables.map(([name, value]) => [name.slice(ENV_PREFIX.length), value]));
  return Options.parse({ ...Object.fromEntries(settings), env });
}
