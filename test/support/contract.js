import { readFileSync } from 'node:fs';

const read = (name) => readFileSync(new URL(`../fixtures/${name}`, import.meta.url), 'utf8');

/** The same agent on each library. */
export const CONTRACT = {
  python: ['python3', '-c', read('contract.py')],
  node: ['node', '-e', read('contract.cjs')],
};
