import assert from 'node:assert/strict';
import { runPython } from '../../../scripts/python.js';

/** Runs pytest on files of test/clients/python/, and fails with its output. A warning is a failure too. */
export async function pytest(t, args, env = {}) {
  const flags = ['--quiet', '-p', 'no:cacheprovider', '-W', 'error'];
  const options = { env, all: true, reject: false, timeout: 600_000 };
  const { exitCode, all } = await runPython(['-m', 'pytest', ...flags, ...args], options);
  assert.equal(exitCode, 0, all);
  t.diagnostic(all.split('\n').at(-1));
}
