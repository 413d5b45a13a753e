// Every static check. All run even if one fails, so that one pass shows all there is to mend.
import { readdirSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { execa } from 'execa';
import pLimit from 'p-limit';
import { providePython } from './python.js';

const filesIn = (folder) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => /\.[ch]$/.test(name))
    .map((name) => `${folder}/${name}`);
const [INIT, RANDOM] = [filesIn('hosts/guest/init'), filesIn('hosts/guest/random')];
const NATIVE = 'test/hosts/guest/init';
const MAPPER = 'hosts/drivers/qemu/map-pages.c';
const FLOOR_RELAY = 'hosts/tools/bench/floors/relay.c';
const GCC = ['gcc', '-Wall', '-Wextra', '-Wconversion', '-Wshadow', '-Werror', '-Os', '-o', '/dev/null'];
const PYTHON = await providePython();
const CHECKS = [
  ['eslint', '--max-warnings=0', '.'],
  ['tsc', '--noEmit'],
  ['depcruise', 'schemas', 'src', 'hosts'],
  ['tsc', '--project', 'src/gateway/console/page'],
  ['prettier', '--check', '--log-level=warn', '.'],
  [...GCC, ...INIT.filter((file) => file.endsWith('.c'))],
  [...GCC, '-fsyntax-only', ...filesIn(NATIVE)],
  [...GCC, '-shared', '-fPIC', MAPPER],
  [...GCC, FLOOR_RELAY],
  [...GCC, '-shared', '-fPIC', ...RANDOM.filter((file) => file.endsWith('.c'))],
  ['clang-format', '--dry-run', '--Werror', ...INIT, ...RANDOM, ...filesIn(NATIVE), MAPPER, FLOOR_RELAY],
  [
    'shellcheck',
    '.ci/run',
    'hosts/image/collect.sh',
    'examples/echo.sh',
    'examples/nats-cli.sh',
    'examples/race/shop/test.sh',
    'test/hosts/drivers/ubuntu.sh',
    'test/hosts/drivers/firecracker/init.sh',
    'test/system/platforms/enter.sh',
    'deploy/nats/make-secrets.sh',
  ],
  [PYTHON, '-m', 'ruff', 'check'],
  [PYTHON, '-m', 'ruff', 'format', '--check'],
  [
    PYTHON,
    '-m',
    'mypy',
    '--config-file=clients/python/pyproject.toml',
    'clients/python/src',
    'clients/python/tools',
    'test/clients/python/typed.py',
  ],
];

const inTurn = pLimit(availableParallelism());
await Promise.all(CHECKS.map((command) => inTurn(check, command)));

async function check([program, ...args]) {
  const { failed, all, shortMessage } = await execa(program, args, {
    preferLocal: true,
    all: true,
    reject: false,
  });
  const name = program === PYTHON ? args[1] : program;
  console.log(failed ? `not ok: ${name}\n${all || shortMessage}` : `ok: ${name}`);
  if (failed) process.exitCode = 1;
}
