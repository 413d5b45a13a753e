import { opensslConf } from './openssl.js';

/** The system disk, as the user's programs see it. */
const PROVIDED = '/run/system/torpor';

/** Adds the variables that give a program the libraries, and random numbers that no clone shares. */
export function withProvided(env: Record<string, string>): Record<string, string | undefined> {
  const list = (...entries: (string | undefined)[]): string => entries.filter(Boolean).join(':');
  return {
    ...env,
    PATH: list(env.PATH, `${PROVIDED}/bin`),
    // The startup code comes before the user's own, which might otherwise hide it or keep an old generator.
    PYTHONPATH: list(`${PROVIDED}/startup/python`, env.PYTHONPATH, `${PROVIDED}/python`),
    NODE_OPTIONS: `--require=${PROVIDED}/startup/preload.cjs ${env.NODE_OPTIONS ?? ''}`.trim(),
    OPENSSL_CONF: opensslConf(env.OPENSSL_CONF),
  };
}
