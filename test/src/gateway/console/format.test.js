import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { transform } from 'esbuild';

// The build has the page only as one bundle, which needs a browser.
const source = await readFile(new URL('../../../../src/gateway/console/page/format.ts', import.meta.url));
const { code } = await transform(source, { loader: 'ts' });
const { median } = await import(`data:text/javascript,${encodeURIComponent(code)}`);

test('a median is the middle of the durations that are known', () => {
  assert.equal(median([900, 5, 40]), 40);
  assert.equal(median([4000, 567]), 2283.5);
  assert.equal(median([null, 100, null]), 100);
  assert.equal(median([null]), undefined);
});
