// Runs the given test files and the `*.test.js` in the given folders, or else the linters and all of those.
// With --long it runs each `*.long.js` instead.
import { readdirSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { execa } from 'execa';
import { interruption } from '../dist/src/cli/interrupt.js';
import { prepareTemplate } from '../test/support/template.js';

const signal = interruption();
const run = (...args) =>
  execa(process.execPath, args, { stdio: 'inherit', reject: false, cancelSignal: signal });
const { values, positionals: paths } = parseArgs({
  options: { long: { type: 'boolean' } },
  allowPositionals: true,
});

// Making the guest keeps only one core busy.
const [lint] = await Promise.all([
  paths.length === 0 && !values.long ? run('scripts/lint.js') : undefined,
  prepareTemplate((text) => console.error(`${text}...`), signal),
]);

const testsIn = (folder) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith(values.long ? '.long.js' : '.test.js'))
    .map((name) => join(folder, name));
const files = (paths.length > 0 ? paths : ['test']).flatMap((path) =>
  statSync(path).isFile() ? [path] : testsIn(path),
);
const flags = ['--test', '--test-reporter=spec', `--test-concurrency=${Math.min(availableParallelism(), 4)}`];
const passed = !lint?.failed && files.length > 0 && !(await run(...flags, ...files)).failed;
process.exitCode = passed ? 0 : 1;
