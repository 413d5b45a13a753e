// The bodies of the calls by which an agent starts other agents, and waits for their answers.
import { z } from 'zod';
import { asNumber } from '../config/as-written.js';
import { LIMITS } from '../limits.js';
import { Name, TemplateReference } from '../values/names.js';
import { OptionsInput } from '../values/options.js';

/** A child never gets more than its parent has, so an agent cannot set its secrets, network, hosts or `agents`. */
const ChildOptions = OptionsInput.pick({
  command: true,
  http: true,
  cwd: true,
  env: true,
  labels: true,
  keepalive: true,
  checkpoint: true,
  timeout: true,
  maxAttempts: true,
  memoryMib: true,
  ttl: true,
}).shape;

/** It becomes part of the child's name. */
const name = Name.max(20).optional();

export const SpawnOptions = z.strictObject({ name, template: TemplateReference.optional(), ...ChildOptions });
export type SpawnOptions = z.infer<typeof SpawnOptions>;

export const ForkSelfOptions = z.strictObject({
  name,
  count: asNumber(z.int().min(1).max(LIMITS.forks)).default(1),
  ...ChildOptions,
});
export type ForkSelfOptions = z.infer<typeof ForkSelfOptions>;

/** A message that this agent has posted to another. */
export const Posted = z.object({ vm: Name, id: Name });
export type Posted = z.infer<typeof Posted>;

export const PostedList = z.array(Posted).max(LIMITS.awaitedAnswers);
