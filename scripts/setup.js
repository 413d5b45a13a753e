// Brings a fresh clone to where it can run VMs. Steps that do not need each other run at once. This file and those in
// setup/ may import only Node's own modules, as they run before anything is installed.
//   --command     also puts `torpor` on the user's path
//   --tests       also installs what `npm test` uses
//   --long-tests  also installs what the other tests use
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { installMissing, PROGRAMS } from './setup/apt.js';
import { installCommand } from './setup/command.js';
import { prepareBus, prepareDebian, prepareTemplate } from './setup/guest.js';
import { build, installPackages, installSqlite, writeDeclarations } from './setup/project.js';
import { interrupted, say } from './setup/steps.js';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
const { values: flags } = parseArgs({
  options: { command: { type: 'boolean' }, tests: { type: 'boolean' }, 'long-tests': { type: 'boolean' } },
});
const forTests = {
  ...((flags.tests || flags['long-tests']) && PROGRAMS.tests),
  ...(flags['long-tests'] && PROGRAMS.longTests),
};

try {
  const [major, minor] = process.versions.node.split('.').map(Number);
  if (major < 20 || (major === 20 && minor < 11))
    throw new Error(`Torpor needs Node 20.11 or later, and this is ${process.version}.`);
  await (process.platform === 'linux' && process.arch === 'x64' ? setUpHost() : setUpClient());
  if (flags.command) installCommand();
} catch (error) {
  say(interrupted.aborted ? 'Set-up was stopped. Run it again to go on from here.' : error.message);
  process.exitCode = interrupted.aborted ? 130 : 1;
}

async function setUpHost() {
  const forImage = installMissing(PROGRAMS.image, "the guest's image");
  const forHost = forImage.then(() => installMissing(PROGRAMS.host, 'running VMs'));
  const packages = installPackages();
  const built = packages.then(build);
  const canDownload = Promise.all([built, forImage]);
  const debian = canDownload.then(prepareDebian);
  const sqlite = packages.then(() => installSqlite(forHost));
  // `doctor` may have to fix the machine first, so what fails here is tried again after it.
  const early = Promise.allSettled([
    canDownload.then(prepareBus),
    Promise.all([debian, forHost]).then(prepareTemplate),
    debian,
  ]);
  const required = await Promise.allSettled([
    built,
    forHost,
    sqlite,
    built.then(() => sqlite).then(writeDeclarations),
    Promise.all([sqlite, forHost]).then(() => installMissing(forTests, 'the tests')),
  ]);
  const isPrepared = (await early).every(({ status }) => status === 'fulfilled');
  interrupted.throwIfAborted();
  for (const { reason } of required) if (reason) throw reason;

  runDoctor();
  if (isPrepared) return;
  await prepareBus();
  await prepareDebian();
  await prepareTemplate();
}

function runDoctor() {
  const doctor = (args, stdout) =>
    spawnSync(process.execPath, ['dist/src/cli/main.js', 'doctor', ...args], {
      stdio: ['inherit', stdout, 'inherit'],
    }).status === 0;
  if (doctor(['--fix'], 'ignore')) return;
  doctor([], 'inherit');
  throw new Error('Mend what is missing, and run this again.');
}

async function setUpClient() {
  const machine = `${process.platform} on ${process.arch}`;
  if (Object.keys(forTests).length > 0)
    throw new Error(`The tests need Linux on x86-64, and this is ${machine}.`);
  await installPackages();
  await build();
  await writeDeclarations();
  // Only `torpor audit` needs it here, and that command says so.
  await installSqlite().catch(() => interrupted.throwIfAborted());
  say(`VMs need Linux on x86-64. On ${machine}, the SDK and the command line work with a bus elsewhere.`);
}
