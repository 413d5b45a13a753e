// Runs a suite. With paths, it runs only those files, and the suite's files in those folders.
//   (no flag)  the quick suite: the linters and each *.test.js
//   --long     the check of deploy/ and each *.long.js
//   --bus      the tests that depend most on the bus, on the oldest and on the newest nats-server
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { findNatsServer, provideNatsServer } from '#dist/hosts/tools/local/nats-program.js';
import { userNamespaceRefusal } from '#dist/hosts/programs/user-namespace.js';
import { OLDEST_SERVER } from '#dist/src/bus/connection/inspect.js';
import { interruption } from '#dist/src/cli/interrupt.js';
import { prepareTemplate } from '../test/support/template.js';
import { providePython } from './python.js';
import { NEWEST_SERVER, provideNatsRelease, provideServers } from './servers.js';
import { runJobs } from './test-jobs.js';

const [QUICK, LONG] = ['.test.js', '.long.js'];
/** These start first, so that no core is left idle while one of them ends the run alone. */
const LONGEST = [
  'system/upgrade/upgrade',
  'src/client/branching/example',
  'hosts/worker/templates/bases',
  'system/install/install',
  'src/client/workbench/large',
  'hosts/worker/templates/langgraph',
  'hosts/tools/bench/bench',
  'hosts/worker/crashes',
  'hosts/guest/contract/released',
  'hosts/worker/tunnels/streams',
  'hosts/guest/clones',
  'src/client/branching/forks',
  'system/chaos/chaos',
  'simulation/simulation',
  'hosts/worker/vm/machine/cpu-baselines',
  'hosts/worker/vm/machine/rescue',
].map((name) => `test/${name}${LONG}`);
const ON_THE_BUS = [
  'test/src/bus',
  'test/clients/behaviour/bus.test.js',
  'test/system/disk/bus.test.js',
  'test/hosts/worker/plain-client.test.js',
  'test/hosts/worker/vm/agent-calls/timers.long.js',
  'test/hosts/worker/intake/order.long.js',
  'test/hosts/worker/cleanup/retention.test.js',
  'test/hosts/worker/vm/late-writes.test.js',
];

const signal = interruption();
const { values: suite, positionals: paths } = parseArgs({
  options: { long: { type: 'boolean' }, bus: { type: 'boolean' } },
  allowPositionals: true,
});
const isWhole = paths.length === 0;

const refusal = await userNamespaceRefusal();
if (refusal) {
  console.error(`The tests need user namespaces, and ${refusal.reason}.`);
  process.exit(1);
}
const progress = (text) => console.error(`${text}...`);
await provideNatsServer(progress, signal);
await prepareTemplate(progress, signal);
const jobs = await (suite.bus ? busJobs() : suite.long ? longJobs() : quickJobs());
// Otherwise each file that runs at once would install its own copy.
if (jobs.some(({ file }) => file.includes('test/clients/'))) await providePython();
process.exitCode = (await runJobs(jobs, { signal, hasTimeLimit: isWhole })) ? 0 : 1;
if (isWhole && !suite.bus && !suite.long)
  console.log(
    `That was the quick suite. "npm run test:long" runs the other ${filesIn(['test'], LONG).length} files.`,
  );

function quickJobs() {
  const files = filesIn(isWhole ? ['test'] : paths, QUICK);
  return [...(isWhole ? ['scripts/lint.js'] : []), ...files].map((file) => ({ file }));
}

async function longJobs() {
  const env = await provideServers();
  const files = filesIn(isWhole ? ['test'] : paths, LONG);
  return [...files, ...(isWhole ? ['scripts/check-deploy.js'] : [])].map((file) => ({ file, env }));
}

async function busJobs() {
  const usual = (await findNatsServer()).version;
  console.log(`The other suites run these tests on nats-server ${usual}.`);
  const files = filesIn(isWhole ? ON_THE_BUS : paths, QUICK, LONG);
  const jobs = [];
  for (const version of [OLDEST_SERVER, NEWEST_SERVER].filter((one) => one !== usual)) {
    const env = { NATS_SERVER_BIN: await provideNatsRelease(version) };
    jobs.push(...files.map((file) => ({ file, env, label: `on nats-server ${version}` })));
  }
  return jobs;
}

function filesIn(places, ...endings) {
  const inFolder = (folder) =>
    readdirSync(folder, { recursive: true })
      .filter((name) => endings.some((ending) => name.endsWith(ending)))
      .map((name) => join(folder, name));
  const files = places.flatMap((place) => (statSync(place).isFile() ? [place] : inFolder(place))).sort();
  return [...new Set([...LONGEST.filter((file) => files.includes(file)), ...files])];
}
