import assert from 'node:assert/strict';
import { mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { torporIn } from '../../support/cli.js';
import { folderFor } from '../../support/folders.js';

const ROOT = join(import.meta.dirname, '../../..');

/** Runs `code` with the exports of scripts/setup/<name>.js as `it`. */
const runWith = (name, code, options = {}) =>
  execa(
    process.execPath,
    ['--input-type=module', '-e', `import * as it from '${ROOT}/scripts/setup/${name}.js'; ${code}`],
    { cwd: ROOT, ...options },
  );

/** A user whose path has only their own folder of commands, in a home with a name that is hard to quote. */
async function newUser(t) {
  const HOME = join(await folderFor(t), "a b's $HOME");
  const bin = join(HOME, '.local/bin');
  await mkdir(bin, { recursive: true });
  const env = { HOME, PATH: bin };
  const install = async (cwd, more = {}) =>
    (await runWith('command', 'it.installCommand()', { cwd, env: { ...env, ...more }, extendEnv: false }))
      .stderr;
  const torpor = async (...args) => (await execa('torpor', args, { cwd: '/', env, extendEnv: false })).stdout;
  return { home: HOME, command: join(bin, 'torpor'), install, torpor };
}

test('after the set-up, "torpor" runs from any folder, with no Node on the path', async (t) => {
  const { install, torpor } = await newUser(t);
  assert.match(await install(ROOT), /torpor now runs this clone/);
  assert.match(await torpor('--help'), /^Usage: torpor/);
  assert.equal(await install(ROOT), '');
});

test('the command follows the clone that was set up last, and keeps its arguments and data folder', async (t) => {
  const { home, install, torpor } = await newUser(t);
  await install(ROOT);
  await mkdir(join(home, 'dist/src/cli'), { recursive: true });
  await writeFile(
    join(home, 'dist/src/cli/main.js'),
    'console.log(JSON.stringify([process.env.XDG_DATA_HOME, ...process.argv.slice(2)]))',
  );
  await install(home, { XDG_DATA_HOME: home });
  assert.deepEqual(JSON.parse(await torpor('two words', '$1')), [home, 'two words', '$1']);
});

test('a "torpor" that the set-up did not write is left alone', async (t) => {
  const { home, command, install } = await newUser(t);
  await writeFile(join(home, 'mine'), 'mine');
  await symlink(join(home, 'mine'), command);
  assert.match(await install(ROOT), /is left alone\. To replace it, remove it/);
  assert.equal(await readFile(command, 'utf8'), 'mine');
});

test('the set-up installs each package that doctor asks of a bare machine', async (t) => {
  const folder = await folderFor(t);
  const { findings } = JSON.parse(
    (await torporIn(folder, ['doctor', '--json'], { env: { PATH: folder } })).stdout,
  );
  const asked = findings.flatMap(({ packages = [] }) => packages);
  const { stdout } = await runWith(
    'apt',
    'console.log(JSON.stringify({ ...it.PROGRAMS.image, ...it.PROGRAMS.host }))',
  );
  assert.ok(asked.includes('qemu-system-x86'));
  // An empty list would mean that doctor checks a program which has no package in apt-packages.ts.
  assert.ok(findings.every(({ packages }) => packages?.length !== 0));
  assert.deepEqual(
    asked.filter((name) => !Object.values(JSON.parse(stdout)).includes(name)),
    [],
  );
});

test('steps run at once, say when they start and end, and quote a program that fails', async () => {
  const code = `
    let release;
    const waiting = it.step('First', (report) => (report('waiting'), new Promise((resolve) => (release = resolve))));
    await it.step('Cached', () => {});
    await it.step('Second', (report) => (report('running'), it.run(['sh', '-c', 'echo no luck >&2; exit 1'])))
      .catch(({ message }) => it.say(message));
    release();
    await waiting;`;
  const lines = (await runWith('steps', code)).stderr.replace(/^\[ *\d+ s\] /gm, '').split('\n');
  assert.deepEqual(
    [...new Set(lines)],
    [
      'First: waiting',
      'Second: running',
      'Second: not done',
      '"sh -c echo no luck >&2; exit 1" failed:',
      'no luck',
      'First: done',
    ],
  );
});

test('on macOS the set-up for the tests says that they need Linux, and installs nothing', async () => {
  const { exitCode, stderr } = await execa(
    process.execPath,
    ['--import=./test/system/portable/hide-linux.js', 'scripts/setup.js', '--tests'],
    { cwd: ROOT, env: { PRETEND: 'darwin arm64', ABSENT: '', PATH: '' }, reject: false },
  );
  assert.deepEqual([exitCode, stderr], [1, 'The tests need Linux on x86-64, and this is darwin on arm64.']);
});
