// What a VM's agent may do to other VMs. docs/agent-calls.md explains it.
import { z } from 'zod';
import { asNumber } from '../config/as-written.js';
import { listOrOne } from '../config/file-fields.js';
import { NamePattern } from './patterns.js';

const MAX_PATTERNS = 64;
const Patterns = z.array(NamePattern).max(MAX_PATTERNS);
const limits = {
  maxChildren: z.int().min(0).max(1000),
  maxDescendants: z.int().min(0).max(2000),
  maxDepth: z.int().min(0).max(8),
};

export const DEFAULT_AGENT_LIMITS = { maxChildren: 32, maxDescendants: 64, maxDepth: 3 };
export type AgentLimits = typeof DEFAULT_AGENT_LIMITS;

export const AgentPolicy = z.object({ reach: Patterns, templates: Patterns, ...limits }).partial();
export type AgentPolicy = z.infer<typeof AgentPolicy>;

export const AgentPolicyInput = z
  .strictObject({
    reach: listOrOne(Patterns).describe('The VMs that it may send messages to, besides its children.'),
    templates: listOrOne(Patterns).describe('The templates that it may spawn, besides its own.'),
    maxChildren: asNumber(limits.maxChildren).describe('How many children it may have. The default is 32.'),
    maxDescendants: asNumber(limits.maxDescendants).describe(
      'How many VMs its children and theirs may be together. The default is 64.',
    ),
    maxDepth: asNumber(limits.maxDepth).describe('How many levels of children. The default is 3.'),
  })
  .partial();

export function limitsOf(policy: AgentPolicy = {}): AgentLimits {
  const { maxChildren, maxDescendants, maxDepth } = DEFAULT_AGENT_LIMITS;
  return {
    maxChildren: policy.maxChildren ?? maxChildren,
    maxDescendants: policy.maxDescendants ?? maxDescendants,
    maxDepth: policy.maxDepth ?? maxDepth,
  };
}
