import { readFileSync } from 'node:fs';

const read = (name) => readFileSync(new URL(`../fixtures/${name}`, import.meta.url), 'utf8');

/** The same agent on each library. */
export const CONTRACT = {
  python: ['python3', '-c', read('contract.py')],
  node: ['node', '-e', read('contract.cjs')],
};

/** The agents that call others, and set messages aside. test/fixtures/caller.py explains their messages. */
export const CALLERS = {
  node: ['node', '-e', read('caller.cjs')],
  python: ['python3', '-c', read('caller.py')],
  'async-python': ['python3', '-c', read('caller.py'), 'async'],
};
