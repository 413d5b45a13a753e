import { fileURLToPath } from 'node:url';
import { execa } from 'execa';

export const MAIN = fileURLToPath(import.meta.resolve('#dist/src/cli/main.js'));

/** Runs the command line with `home` as its TORPOR_HOME. A failure is a result like any other. */
export function torporIn(home, args, { env, ...options } = {}) {
  return execa(process.execPath, [MAIN, ...args], {
    env: { TORPOR_HOME: home, NATS_URL: '', ...env },
    reject: false,
    ...options,
  });
}

/** The same on a pseudo-terminal. Only for arguments that need no quoting. */
export async function torporOnTerminal(home, args) {
  const env = { TORPOR_HOME: home, NATS_URL: '', NODE: process.execPath, MAIN };
  const { stdout } = await execa('script', ['--quiet', '--command', `"$NODE" "$MAIN" ${args}`, '/dev/null'], {
    env,
  });
  return stdout.replaceAll('\r', '');
}
