import { test } from 'node:test';
import { useWorld } from '../support/world.js';
import { pytest } from './support/pytest.js';

const world = useWorld({ agent: null });

test('threads, Ctrl-C, cancellation and streams in Python, on a real VM', (t) =>
  pytest(t, ['test/clients/python/test_blocking.py'], { NATS_URL: world.url }));
