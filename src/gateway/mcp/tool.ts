import type { ToolAnnotations } from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Torpor, Vm } from '../../client/index.js';
import type { Reach } from '../../access/reach.js';
import type { SecretAccess } from '../../access/secret-access.js';
import type { OwnVms } from './own-vms.js';

/** In one answer, which has to fit in a model's context. */
export const MOST_ITEMS = 200;

export type Result = Record<string, unknown>;

export interface Session {
  client: Torpor;
  reach: Reach;
  secrets: SecretAccess;
  /** Names this server to the host, as a token's name does. */
  caller: string;
  /** The VMs that it made. Undefined if `--vms` says what it reaches. */
  own: OwnVms | undefined;
  /** Aborted when the call is cancelled. */
  signal: AbortSignal;
  /** Says what a handle shows, while the call is still running. */
  report: (soFar: () => Result) => void;
}

export interface Tool {
  name: string;
  description: string;
  inputSchema: z.ZodObject;
  annotations: ToolAnnotations;
  run: (input: unknown, session: Session) => Promise<Result>;
}

interface Definition<Shape extends z.ZodRawShape> {
  name: string;
  description: string;
  /** Clients ask their user before a tool that destroys. */
  effect: 'reads' | 'adds' | 'destroys';
  /** What is checked of the input `vm`: only its name, also the VM that has it, or by default also that VM's secrets. */
  checks?: 'name' | 'vm' | 'secrets';
  input: Shape;
  run: (input: z.output<z.ZodObject<Shape, z.core.$strict>>, session: Session) => Promise<Result>;
}

/** The input `vm` is always checked against the server's limit. */
export function tool<Shape extends z.ZodRawShape>({
  effect,
  checks = 'secrets',
  input,
  run,
  ...named
}: Definition<Shape>): Tool {
  const inputSchema = z.strictObject(input);
  return {
    ...named,
    inputSchema,
    annotations: { readOnlyHint: effect === 'reads', destructiveHint: effect === 'destroys' },
    async run(given, session) {
      const checked = parse(inputSchema, given, 'input');
      if ('vm' in checked && typeof checked.vm === 'string') {
        session.reach.assert(checked.vm);
        if (checks !== 'name') await session.reach.assertVm(checked.vm);
        if (checks === 'secrets') await session.secrets.assertVm(checked.vm);
      }
      return run(checked, session);
    },
  };
}

/** The whole record is mostly digests, which tell a model nothing. */
export function briefOf({ name, state, template, parent, memoryMib, error, unplaced }: Vm): Result {
  return {
    name,
    state,
    template: template.name,
    parent: parent?.vm,
    memoryMib,
    error: (error ?? unplaced)?.message,
  };
}
