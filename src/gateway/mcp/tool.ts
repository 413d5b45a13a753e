// How an MCP tool is defined. `tool` parses the input and checks access before the tool's own code runs.
import type { ToolAnnotations } from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import type { Resource, VmSource } from '../../../schemas/commands/resources.js';
import { hasCode, toTorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { unproven } from '../../../schemas/values/sender.js';
import { authorize } from '../../access/authorize.js';
import type { Principal } from '../../access/principal.js';
import { Visibility } from '../../access/visibility.js';
import { GATEWAY_RECORDS } from '../../client/gateway-records.js';
import type { Torpor, Vm, VmHandle } from '../../client/index.js';
import { vmIn } from '../observe.js';
import type { OwnVms } from './own-vms.js';

/** The most items in one answer, which has to fit in a model's context. */
export const MAX_ITEMS = 200;

/** Names this server in the events of the tunnels that it opens. */
const PRINCIPAL = 'mcp';

export type ToolResult = Record<string, unknown>;

interface ToolContext {
  client: Torpor;
  principal: Principal;
  /** The VMs that this server made. Undefined if `--vms` says which VMs it may use. */
  ownVms: OwnVms | undefined;
  /** Aborted when the call is cancelled. */
  signal: AbortSignal;
  /** Sets what the call's handle shows while the call is still running. */
  report: (soFar: () => ToolResult) => void;
}

/** `source` is what `authorize` returned for the tool's resources. */
type AuthorizedContext = ToolContext & {
  visibility: Visibility;
  source: VmSource;
  handle: (vm: string) => VmHandle;
};

interface ToolDefinition<Shape extends z.ZodRawShape, Input = z.output<z.ZodObject<Shape, z.core.$strict>>> {
  description: string;
  /** Clients ask their user before they run a tool that destroys. */
  effect: 'reads' | 'adds' | 'destroys';
  input: Shape;
  /** What the call touches. A tool that declares nothing is refused. */
  resources: (input: NoInfer<Input>) => Resource[];
  run: (input: Input, context: AuthorizedContext) => Promise<ToolResult>;
}

export interface Tool {
  name: string;
  description: string;
  inputSchema: z.ZodObject;
  annotations: ToolAnnotations;
  resources: (input: never) => Resource[];
  run: (input: unknown, context: ToolContext) => Promise<ToolResult>;
}

export function tool<Shape extends z.ZodRawShape>(name: string, definition: ToolDefinition<Shape>): Tool {
  const { effect, resources, run } = definition;
  const inputSchema = z.strictObject(definition.input);
  return {
    ...definition,
    name,
    inputSchema,
    annotations: { readOnlyHint: effect === 'reads', destructiveHint: effect === 'destroys' },
    async run(unparsed, context) {
      const { client, principal } = context;
      const input = parse(inputSchema, unparsed, 'input');
      const source = await authorize(client, principal, name, resources(input)).catch(
        async (error: unknown) => {
          if (hasCode(error, 'forbidden')) await reportDenial(client, name, vmIn(input), error);
          throw error;
        },
      );
      const handle = (vm: string): VmHandle => client.vm(vm, { principal: PRINCIPAL });
      return run(input, { ...context, handle, visibility: new Visibility(client, principal), source });
    },
  };
}

/** There is no event if the server's user of the bus may not publish it. */
async function reportDenial(
  client: Torpor,
  tool: string,
  vm: string | undefined,
  error: unknown,
): Promise<void> {
  const denials = await client[GATEWAY_RECORDS].denials('/torpor/mcp', () => undefined);
  denials.report(unproven(PRINCIPAL), { vm, operation: tool, error: toTorporError(error).toJSON() });
}

/** A short view of a VM. The whole record is mostly digests, which tell a model nothing. */
export function briefOf({ name, state, template, parent, memoryMib, error, unplaced }: Vm): ToolResult {
  const reason = (error ?? unplaced)?.message;
  return { name, state, template: template.name, parent: parent?.vm, memoryMib, error: reason };
}
