// Runs the given test files and the `*.test.js` in the given folders, or else the linters and all of those.
// --servers adds each `*.servers.js` and the check of deploy/. --long runs each `*.long.js` instead.
import { readdirSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { execa } from 'execa';
import { provideNatsServer } from '../dist/hosts/local/nats-program.js';
import { interruption } from '../dist/src/cli/interrupt.js';
import { prepareTemplate } from '../test/support/template.js';
import { provideServers } from './servers.js';

/** These need no guest. */
const EARLY = /^test\/(simulation|lifecycle|schemas|channel|extents|journal|secrets|snapshots|trial)\//;

const signal = interruption();
const { values, positionals: paths } = parseArgs({
  options: { long: { type: 'boolean' }, servers: { type: 'boolean' } },
  allowPositionals: true,
});
const endings = values.long ? ['.long.js'] : ['.test.js', ...(values.servers ? ['.servers.js'] : [])];
const env = values.long || values.servers ? await provideServers() : {};

const passes = async (...args) =>
  !(await execa(process.execPath, args, { env, stdio: 'inherit', reject: false, cancelSignal: signal }))
    .failed;
const testsPass = async (files, atOnce) =>
  files.length === 0 || passes('--test', '--test-reporter=spec', `--test-concurrency=${atOnce}`, ...files);
const testsIn = (folder) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => endings.some((ending) => name.endsWith(ending)))
    .map((name) => join(folder, name));
const files = (paths.length > 0 ? paths : ['test']).flatMap((path) =>
  statSync(path).isFile() ? [path] : testsIn(path),
);
const [early, late] = [files.filter((file) => EARLY.test(file)), files.filter((file) => !EARLY.test(file))];

async function earlyChecksPass() {
  const linters =
    paths.length > 0 || values.long
      ? []
      : ['scripts/lint.js', ...(values.servers ? ['scripts/check-deploy.js'] : [])];
  for (const linter of linters) if (!(await passes(linter))) return false;
  return true;
}

await provideNatsServer((text) => console.error(`${text}...`), signal);
// Making the guest keeps only one core busy, and so does the simulation.
const [isLinted, isSound] = await Promise.all([
  earlyChecksPass(),
  testsPass(early, 1),
  late.length > 0 && prepareTemplate((text) => console.error(`${text}...`), signal),
]);
const passed =
  isLinted && isSound && files.length > 0 && (await testsPass(late, Math.min(availableParallelism(), 4)));
process.exitCode = passed ? 0 : 1;
