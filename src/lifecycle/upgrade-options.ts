import { Options } from '../../schemas/options.js';

/** What a VM had from its old template follows the new one. What it was given stays. */
export function upgradedOptions(own: Options, from: Options, to: Options): Options {
  return Options.parse({ ...follow(own, from, to), env: follow(own.env, from.env, to.env) });
}

type Fields = Record<string, unknown>;

function follow(own: Fields, from: Fields, to: Fields): Fields {
  const given = Object.entries(own).filter(
    ([name, value]) => value !== undefined && JSON.stringify(value) !== JSON.stringify(from[name]),
  );
  return { ...to, ...Object.fromEntries(given) };
}
