// Prepares a repository, a database and a dev server once, and tries four fixes on forks of that.
// With `torpor up` running: node examples/race/race.mjs
import { fileURLToPath } from 'node:url';
import { connect, loopJudge } from 'torpor';

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;

/** Stand-ins for four runs of a model: the queries that each tries, in turn. */
const PLANS = [
  Array(50).fill('select sum(price) from items;'),
  ['select sum(quantity) from items;'],
  ['select sum(price * quantity) from items;'],
  ['select sum(price + quantity) from items;'],
];

const torpor = await connect();
if (!(await torpor.listTemplates()).some(({ name }) => name === 'shop')) {
  console.log('Building a template with PostgreSQL (once)');
  await torpor.buildTemplate(here('.'));
}

const shop = torpor.vm(`shop-${Date.now().toString(36)}`);
try {
  const preparingMs = performance.now();
  await torpor.create(shop.name, { template: 'shop', cwd: '/data' });
  await prepare(shop);
  const preparedMs = performance.now() - preparingMs;
  const before = await askShop(shop);
  console.log(`Prepared in ${seconds(preparedMs)}. The total is ${before.total}, so the test fails.`);

  const forkingMs = performance.now();
  let forkedMs;
  const { winner } = await shop.race({
    count: PLANS.length,
    async run(branch) {
      forkedMs ??= performance.now() - forkingMs;
      const isSame = String((await askShop(branch)).started) === String(before.started);
      console.log(
        `Branch ${branch.index + 1}: both servers ${isSame ? 'are up, with no start-up' : 'were restarted'}`,
      );
      for (const query of PLANS[branch.index]) {
        await branch.files.write('total.sql', `${query}\n`);
        await branch.commands.run('git diff --stat; ./test.sh || true');
      }
    },
    judge: loopJudge(),
    score: './test.sh',
    onVerdict: ({ index, verdict, reason }) =>
      console.log(`Branch ${index + 1} ${verdict}${reason ? `: ${reason}` : ''}`),
  });

  if (!winner) throw new Error('No branch passed.');
  console.log(`The parent goes on from branch ${winner.index + 1}:`);
  console.log((await shop.commands.run('git diff -U0 | tail -n 2; ./test.sh')).stdout.trim());
  const [once, fourTimes] = [preparedMs + forkedMs, PLANS.length * preparedMs];
  console.log(
    `Preparing once and forking took ${seconds(once)}. Preparing four times in turn would take ${seconds(fourTimes)}.`,
  );
  console.log(`Time saved: ${seconds(fourTimes - once)}`);
} finally {
  await torpor.delete(shop.name).finally(() => torpor.close());
}

async function prepare({ files, commands }) {
  await files.upload(here('shop/') + '.', '/data');
  await commands.run(
    'git init -q && git add . && git -c user.name=shop -c user.email=shop@example.com commit -qm Start',
  );
  await commands.run('/usr/lib/postgresql/*/bin/initdb --no-sync ~/shop', { user: 'postgres' });
  await commands.run('install -d -o postgres /run/postgresql');
  await commands.run('exec /usr/lib/postgresql/*/bin/postgres -D ~/shop', {
    user: 'postgres',
    background: 'database',
  });
  await commands.run('until pg_isready -q; do sleep 0.2; done; psql -U postgres -f schema.sql');
  await commands.run(['python3', 'server.py'], { background: 'server' });
  await commands.run('until curl -s localhost:3000; do sleep 0.2; done');
}

async function askShop(vm) {
  const port = await vm.forward(3000);
  try {
    return await (await fetch(`http://127.0.0.1:${port.port}/`)).json();
  } finally {
    await port.close();
  }
}
