// The client as a user gets it: installed in a fresh environment, and used as the manual says.
import assert from 'node:assert/strict';
import { cp, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { cached, digestOf } from '#dist/hosts/image/cache.js';
import { CLIENT, PINS, providePython, ROOT } from '../../scripts/python.js';
import { folderFor } from '../support/folders.js';
import { useWorld } from '../support/world.js';

const world = useWorld({ agent: null });
const python = await providePython();
const pip = (...args) => execa(python, ['-m', 'pip', '--quiet', ...args]);
const recipe = digestOf(python, await readFile(join(CLIENT, 'pyproject.toml'), 'utf8'));
const wheels = await cached('test-dependency-wheels', recipe, (folder) =>
  pip('wheel', '--constraint', PINS, '--wheel-dir', folder, CLIENT, 'hatchling'),
);
const manual = await readFile(join(ROOT, 'docs/python.md'), 'utf8');
const programs = [...manual.matchAll(/^```python\n(.*?)^```/gms)].map(([, program]) => program);

/** Gives the new environment's interpreter. */
async function install(folder, requirement) {
  const fresh = join(folder, 'venv/bin/python');
  await execa(python, ['-m', 'venv', '--without-pip', join(folder, 'venv')]);
  await pip('--python', fresh, 'install', '--no-index', '--find-links', wheels, requirement);
  return fresh;
}

/** The program finds the bus as it would that of `torpor up`. The comment after each `print` is what it must print. */
async function assertRuns(fresh, folder, program) {
  await writeFile(join(folder, 'bus.json'), JSON.stringify({ format: 1, url: world.url }));
  const env = { TORPOR_HOME: folder, NATS_URL: '', NATS_CREDS: 'meant for another bus', PYTHONPATH: '' };
  const { stdout, stderr } = await execa(fresh, ['-W', 'error', '-c', program], { cwd: folder, env });
  const promised = [...program.matchAll(/print\(.*\) {2}# (.*)/g)].map(([, line]) => line);
  assert.deepEqual([stdout.split('\n'), stderr], [promised, '']);
}

test("from a wheel, the manual's programs run and pass mypy --strict", async (t) => {
  const folder = await folderFor(t);
  await pip('wheel', '--no-deps', '--no-build-isolation', '--wheel-dir', folder, CLIENT);
  const { version } = JSON.parse(await readFile(join(ROOT, 'package.json'), 'utf8'));
  const fresh = await install(folder, join(folder, `torpor-${version}-py3-none-any.whl`));
  assert.equal(programs.length, 3);
  for (const [index, program] of programs.entries()) {
    await assertRuns(fresh, folder, program);
    await writeFile(join(folder, `program_${index}.py`), program);
  }
  const files = programs.map((_, index) => `program_${index}.py`);
  await execa(python, ['-m', 'mypy', '--strict', '--python-executable', fresh, ...files], { cwd: folder });
});

test('from a git URL, the first program runs', async (t) => {
  const folder = await folderFor(t);
  const repository = join(folder, 'repository');
  await cp(CLIENT, join(repository, 'clients/python'), { recursive: true });
  await cp(join(ROOT, '.gitignore'), join(repository, '.gitignore'));
  const git = (...args) =>
    execa('git', ['-c', 'user.name=test', '-c', 'user.email=test@example.com', ...args], { cwd: repository });
  await git('init');
  await git('add', '.');
  await git('commit', '--message=test');
  await assertRuns(
    await install(folder, `git+file://${repository}#subdirectory=clients/python`),
    folder,
    programs[0],
  );
});
