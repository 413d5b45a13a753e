import type { ToolAnnotations } from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import { parse } from '../../../schemas/parse.js';
import type { Torpor, Vm } from '../../client/index.js';
import type { Reach } from '../api/reach.js';

/** In one answer, which has to fit in a model's context. */
export const MOST_ITEMS = 200;

interface Session {
  client: Torpor;
  reach: Reach;
  /** Aborted when the call is cancelled. */
  signal: AbortSignal;
}

export interface Tool {
  name: string;
  description: string;
  inputSchema: z.ZodObject;
  annotations: ToolAnnotations;
  run: (input: unknown, session: Session) => Promise<Record<string, unknown>>;
}

interface Definition<Shape extends z.ZodRawShape> {
  name: string;
  description: string;
  /** Clients ask their user before a tool that destroys. */
  effect: 'reads' | 'adds' | 'destroys';
  input: Shape;
  run: (
    input: z.output<z.ZodObject<Shape, z.core.$strict>>,
    session: Session,
  ) => Promise<Record<string, unknown>>;
}

/** The input `vm` is always checked against the server's limit. */
export function tool<Shape extends z.ZodRawShape>({ effect, input, run, ...named }: Definition<Shape>): Tool {
  const inputSchema = z.strictObject(input);
  return {
    ...named,
    inputSchema,
    annotations: { readOnlyHint: effect === 'reads', destructiveHint: effect === 'destroys' },
    run(given, session) {
      const checked = parse(inputSchema, given, 'input');
      if ('vm' in checked && typeof checked.vm === 'string') session.reach.assert(checked.vm);
      return run(checked, session);
    },
  };
}

/** The whole record is mostly digests, which tell a model nothing. */
export function briefOf({
  name,
  state,
  template,
  parent,
  memoryMib,
  error,
  unplaced,
}: Vm): Record<string, unknown> {
  return {
    name,
    state,
    template: template.name,
    parent: parent?.vm,
    memoryMib,
    error: (error ?? unplaced)?.message,
  };
}
