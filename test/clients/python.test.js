import { test } from 'node:test';
import { pytest } from './support/pytest.js';

test("Python's own tests that need no VM", (t) =>
  pytest(t, ['test/clients/python', '--ignore=test/clients/python/test_blocking.py']));
