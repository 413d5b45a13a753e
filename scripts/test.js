// Runs the test files under the given paths, or else the linters and all the tests.
import { readdirSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { interruption } from '../dist/src/cli/interrupt.js';
import { prepareTemplate } from '../test/support/template.js';

const signal = interruption();
const run = (...args) =>
  execa(process.execPath, args, { stdio: 'inherit', reject: false, cancelSignal: signal });
const paths = process.argv.slice(2);

// Making the guest keeps only one core busy.
const [lint] = await Promise.all([
  paths.length === 0 ? run('scripts/lint.js') : undefined,
  prepareTemplate((text) => console.error(`${text}...`), signal),
]);

const files = (paths.length > 0 ? paths : ['test'])
  .flatMap((path) =>
    statSync(path).isFile() ? [path] : readdirSync(path, { recursive: true }).map((name) => join(path, name)),
  )
  .filter((path) => path.endsWith('.test.js'));
const flags = ['--test', '--test-reporter=spec', `--test-concurrency=${Math.min(availableParallelism(), 4)}`];
const passed = !lint?.failed && files.length > 0 && !(await run(...flags, ...files)).failed;
process.exitCode = passed ? 0 : 1;
