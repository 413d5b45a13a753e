// Forks, attempts, races and merges, with each client.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { testClients } from '../support/clients.js';
import { plain, useAgentWorld } from '../support/world.js';

const world = useAgentWorld();

async function start(client) {
  await client.create('base', { checkpoint: 'never' });
  return client.vm('base');
}

testClients(
  world,
  'an attempt rolls back, and a fork is promoted unless its parent has changed',
  async (client) => {
    const vm = await start(client);
    const kept = await vm.attempt(async () => {
      await vm.files.write('outer', '');
      const inner = vm.attempt(async () => {
        await vm.files.write('inner', '');
        await vm.commands.run('exit 7');
      });
      await assert.rejects(inner, { exitCode: 7 });
      return 'kept';
    });
    assert.deepEqual(
      [kept, await vm.files.exists('outer'), await vm.files.exists('inner')],
      ['kept', true, false],
    );

    const { children } = await vm.fork({ names: ['one', 'base'] });
    assert.deepEqual(
      children.map(({ name, ok, error }) => [name, ok, error?.code]),
      [
        ['one', true, undefined],
        ['base', false, 'conflict'],
      ],
    );
    const [root] = await vm.tree();
    assert.deepEqual([root.name, root.forks.map(({ name }) => name)], ['base', ['one']]);
    await children[0].vm.files.write('from-fork', '');
    await vm.files.write('from-parent', '');
    await assert.rejects(children[0].vm.promote(), { code: 'conflict' });
    await assert.rejects(vm.promote(), { code: 'invalid_request', message: /not a fork/ });
    assert.equal(typeof (await children[0].vm.promote({ force: true })).replaced, 'string');
    assert.deepEqual(
      [await vm.files.exists('from-fork'), await vm.files.exists('from-parent')],
      [true, false],
    );
  },
);

testClients(
  world,
  'a race stops branches by its judges, promotes the best, and leaves nothing',
  async (client, { sdk, t }) => {
    const asked = [];
    const answer = async (request, response) => {
      const turns = (await json(request)).messages[1].content;
      asked.push([request.url, request.headers.authorization].join(' '));
      const content = `Hmm. {"stop": ${turns.includes('astray')}, "reason": "off task"}`;
      response.end(JSON.stringify({ choices: [{ message: { content } }] }));
    };
    const model = createServer((request, response) => void answer(request, response));
    await once(model.listen(0, '127.0.0.1'), 'listening');
    t.after(() => model.close().closeAllConnections());
    const baseUrl = `http://127.0.0.1:${model.address().port}/v1/`;
    const vm = await start(client);
    const verdicts = [];
    const result = await vm.race({
      count: 3,
      turns: 'lines',
      judge: [await sdk.loopJudge(), await sdk.modelJudge({ baseUrl, model: 'm', apiKey: 'key' })],
      async run(branch) {
        if (branch.index === 0)
          await branch.commands.run('i=0; while :; do i=$((i+1)); echo retry $i; sleep 0.1; done');
        if (branch.index === 1) await branch.report('gone astray');
        await branch.files.write('winner', branch.name);
        return 21;
      },
      score: (_branch, value) => 2 * value,
      onVerdict: ({ verdict }) => verdicts.push(verdict),
    });
    assert.deepEqual(
      result.branches.map(({ verdict, reason, score }) => [verdict, reason ?? score]),
      [
        ['stopped', 'looping: the same turn 3 times in a row'],
        ['stopped', 'off task'],
        ['won', 42],
      ],
    );
    assert.deepEqual([result.winner.value, await vm.files.read('winner')], [21, result.winner.name]);
    assert.deepEqual(
      [verdicts.sort(), [...new Set(asked)]],
      [['stopped', 'stopped', 'won'], ['/v1/chat/completions Bearer key']],
    );

    const lost = await vm.race({ count: 1, run: () => null, score: 'exit 3' });
    assert.deepEqual([lost.winner, lost.branches[0].reason], [undefined, 'a command ended with code 3']);
    assert.deepEqual(
      (await client.list()).map(({ name }) => name),
      ['base'],
    );
  },
);

testClients(world, "a fork's changes are listed, and merged with its parent's", async (client) => {
  const vm = await start(client);
  await vm.commands.run('mkdir -p /w/gone; cd /w; seq 9 >both; echo a >clash; touch gone/x run');
  const fork = (await vm.fork()).children[0].vm;
  await fork.commands.run(
    'cd /w; sed -i s/9/nine/ both; printf b >clash; rm -r gone; chmod +x run; ln -s both link; touch x.log',
  );
  await vm.commands.run('cd /w; sed -i s/1/one/ both; echo c >clash');
  const exclude = ['*.log'];
  assert.deepEqual(plain(await fork.diff('/w', { exclude })), [
    {
      path: 'both',
      change: 'modified',
      type: 'file',
      patch: '--- a/both\n+++ b/both\n@@ -6,4 +6,4 @@\n 6\n 7\n 8\n-9\n+nine\n',
    },
    {
      path: 'clash',
      change: 'modified',
      type: 'file',
      patch: '--- a/clash\n+++ b/clash\n@@ -1,1 +1,1 @@\n-a\n+b\n\\ No newline at end of file\n',
    },
    { path: 'gone', change: 'deleted', type: 'dir' },
    { path: 'gone/x', change: 'deleted', type: 'file' },
    { path: 'link', change: 'added', type: 'symlink' },
    { path: 'run', change: 'modified', type: 'file', mode: 0o755 },
  ]);
  const marked = '<<<<<<< parent\nc\n=======\nb\n>>>>>>> branch\n';
  await assert.rejects(fork.merge('/w', { exclude }), {
    code: 'conflict',
    conflicts: [{ path: 'clash', kind: 'content', base: 'a\n', parent: 'c\n', branch: 'b', marked }],
  });
  await fork.merge('/w', { exclude, resolve: ({ parent, branch }) => ({ content: parent + branch }) });
  const { stdout } = await vm.commands.run('cd /w; echo $(ls) / $(cat link clash); test -x run');
  assert.equal(stdout, 'both clash link run / one 2 3 4 5 6 7 8 nine c b\n');
});
