import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { execa } from 'execa';
import { torporIn } from '../../../support/cli.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld({ agent: null });

async function box() {
  await world.client.create('box');
  return world.client.vm('box').files;
}

test('files are written, read, listed and removed, whatever their names, and each fault is named', async () => {
  const files = await box();
  const [odd, bytes] = ['/data/new/-rf $(x) "é"\n', randomBytes(300_000)];
  await files.write(odd, bytes);
  await world.sleep('box');
  assert.ok(bytes.equals(await buffer(await files.read(odd, { format: 'stream' }))));
  await files.rename(odd, '/data/new/run');
  await world.sh('box', 'chmod 750 /data/new/run; chown 7 /data/new/run; ln -s new/run /data/link');
  await files.write('/data/link', 'é\n');
  assert.equal(await files.read('/data/new/run'), 'é\n');
  assert.equal(await world.sh('box', 'stat -c %u /data/new/run'), '7');
  assert.deepEqual(
    (await files.list('/data', { depth: 2 })).map(({ path, type, mode, symlinkTarget }) => [
      path,
      type,
      symlinkTarget ?? mode,
    ]),
    [
      ['/data/link', 'symlink', 'new/run'],
      ['/data/new', 'dir', 0o755],
      ['/data/new/run', 'file', 0o750],
    ],
  );

  const broken = (async function* () {
    yield bytes;
    await Promise.reject(new Error('the source broke'));
  })();
  await assert.rejects(files.write('/data/new/run', broken), { message: 'the source broke' });
  assert.equal(await world.sh('box', 'cat /data/new/run; ls -A /data/new'), 'é\nrun');

  await assert.rejects(files.read('/nowhere', { format: 'stream' }), {
    code: 'not_found',
    message: /\/nowhere: No such/,
  });
  await assert.rejects(files.read('/data'), { code: 'invalid_request', message: /Is a directory/ });
  await assert.rejects(files.write('/etc/passwd', '', { user: 'nobody' }), { code: 'forbidden' });
  await assert.rejects(files.remove('//'), { code: 'invalid_request' });
  await assert.rejects(world.client.vm('ghost').files.exists('/'), { code: 'not_found' });
  await files.remove('/data/new');
  assert.deepEqual([await files.exists('/data/new'), await files.exists('/data/link')], [false, true]);
});

test('the command line copies a folder there and back, and works with files, processes and a shell', async () => {
  await box();
  const torpor = async (words, options) => {
    const { stdout, stderr, exitCode } = await torporIn(world.folder, words, {
      env: { NATS_URL: world.url },
      stdin: options?.input ? 'pipe' : 'ignore',
      ...options,
    });
    assert.equal(exitCode, options?.exits ?? 0, stderr);
    return stdout;
  };
  const [source, back] = [join(world.folder, 'app'), join(world.folder, 'back')];
  const deep = join(source, 'long-name-'.repeat(12), 'é: x');
  await mkdir(join(deep, 'empty'), { recursive: true });
  await writeFile(join(deep, 'data'), randomBytes(200_000));
  await writeFile(join(source, 'run'), '#!/bin/sh\necho ran; read line; echo $line; exit 4\n', {
    mode: 0o755,
  });
  await symlink('/etc/passwd', join(source, 'link'));

  assert.deepEqual(JSON.parse(await torpor(['vm', 'cp', source, 'box:/data', '--json'])), {
    path: '/data/app',
    files: 3,
    bytes: 200_050,
  });
  await torpor(['vm', 'cp', 'box:/data/app', back]);
  await execa('diff', ['--recursive', '--no-dereference', source, back]);
  await torpor(['vm', 'cp', join(deep, 'empty'), 'box:/tmp']);
  await torpor(['vm', 'cp', join(source, 'run'), 'box:/dev/null']);
  assert.equal(await world.sh('box', 'test -d /tmp/empty && stat -c %a /dev/null'), '666');
  await torpor(['file', 'write', 'box', 'note'], { input: 'text' });
  await torpor(['vm', 'cp', 'box:note', back]);
  assert.equal(await readFile(join(back, 'note'), 'utf8'), 'text');
  await torpor(['vm', 'cp', 'box:/nowhere', back], { exits: 3 });

  assert.equal(await torpor(['process', 'start', 'box', '--name', 'job', '--', '/data/app/run']), 'job');
  assert.equal(
    await torpor(['process', 'attach', 'box', 'job', '-i'], { input: 'typed\n', exits: 4 }),
    'ran\ntyped',
  );
  assert.match(await torpor(['process', 'ls', 'box']), /^job\t\d+\texit 4\t/);
  assert.equal(await torpor(['vm', 'shell', 'box'], { input: 'cat note; exit 9\n', exits: 9 }), 'text');
});
