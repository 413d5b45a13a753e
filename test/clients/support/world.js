import { readFileSync } from 'node:fs';
import { useWorld } from '../../support/world.js';

/** A real bus and host, whose snapshot "agent" runs agent.py. */
export function useAgentWorld() {
  return useWorld({ agent: ['python3', '-c', readFileSync(new URL('agent.py', import.meta.url), 'utf8')] });
}

/** A value as JSON has it, where a missing field and an undefined one are the same. */
export const plain = (value) => JSON.parse(JSON.stringify(value));
