import assert from 'node:assert/strict';
import { test } from 'node:test';
import { listFiles, readTemplateFile } from '#dist/src/client/templates/template-files.js';
import { folderFor } from '../../../support/folders.js';
import { writeFiles } from './images.js';

const read = async (t, text) =>
  (await readTemplateFile(await writeFiles(await folderFor(t), { 'torpor.yaml': text }))).template;
const FILE = 'name: bot\nsetup: |\n  echo one\n  echo two\ncommand: [python3, agent.py]\n';

test('a template file may have a BOM and CRLF, which do not reach its script', async (t) => {
  const expected = {
    name: 'bot',
    setup: { script: 'echo one\necho two\n' },
    command: ['python3', 'agent.py'],
  };
  for (const text of [FILE, `\ufeff${FILE.replaceAll('\n', '\r\n')}\r\n`])
    assert.deepEqual(await read(t, text), expected);
});

for (const [fault, text, message] of [
  ['a misspelt field', `${FILE}keepAlive: 5s`, /unknown field "keepAlive"/],
  ['a field given twice', `${FILE}name: other`, /line 6/],
  ['two bases', 'name: bot\nbase: { debian: [jq], image: alpine }', /give one of/],
  [
    'a package that is an option',
    'name: bot\nbase: { debian: ["--setup-hook=x"] }',
    /not the name of a Debian package/,
  ],
  ['a relative target', 'name: bot\nfiles: { a: app }', /starting with "\/"/],
  ['the name default', 'name: default', /use another name/],
]) {
  test(`a template file with ${fault} is refused by name`, (t) =>
    assert.rejects(read(t, text), { code: 'invalid_request', message }));
}

test('files go where they are told, and a missing one is named', async (t) => {
  const folder = await writeFiles(await folderFor(t), { 'a.py': '', 'lib/deep/b ë.py': '' });
  const entries = await listFiles({ 'a.py': '/app/', lib: '/opt/lib' }, folder);
  assert.deepEqual(
    entries.map(({ header }) => header.name),
    ['app/a.py', 'opt/lib/deep', 'opt/lib/deep/b ë.py'],
  );
  await assert.rejects(listFiles({ 'absent.py': '/app/' }, folder), {
    message: /absent\.py.*Check the path/,
  });
});
