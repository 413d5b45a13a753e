// Serves Torpor's VMs as tools of the Model Context Protocol, on stdin and stdout.
import { pipeline } from 'node:stream';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import type { RequestHandlerExtra } from '@modelcontextprotocol/sdk/shared/protocol.js';
import type { CallToolResult, ServerNotification, ServerRequest } from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import { API_VERSION } from '../../../schemas/requests/rest.js';
import { durationMsOrNull, PositiveDuration } from '../../../schemas/values/duration.js';
import { toTorporError } from '../../../schemas/errors.js';
import { NamePatterns } from '../../../schemas/config/gateway.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Principal } from '../../access/principal.js';
import { boundedInput } from './bounded-input.js';
import { BRANCH_TOOLS } from './branch-tools.js';
import { Calls } from './calls.js';
import { type BusAddress, Connection } from './connection.js';
import { OwnVms } from './own-vms.js';
import type { ToolResult } from './tool.js';
import { LINK_TOOLS } from './link-tools.js';
import { VM_TOOLS } from './vm-tools.js';
import { WORK_TOOLS } from './work-tools.js';

export const TOOLS = [...VM_TOOLS, ...WORK_TOOLS, ...LINK_TOOLS, ...BRANCH_TOOLS];

const PROGRESS_MS = 5000;

const INSTRUCTIONS =
  'Each VM is a Linux machine that keeps its files, memory and processes between calls, and sleeps when idle. ' +
  'Take a snapshot before a risky step, and roll back if it goes wrong. To try several things, fork, and promote the best. ' +
  'Any tool that takes long answers with "running": true and a "call". Its work goes on, and wait_for_call gives the result.';

const ByHandle = z.strictObject({ call: z.string().describe('From an answer that has "running": true.') });
const WAIT_FOR_CALL = {
  description:
    'Wait for a call that is still running. It gives the result of that call, or "running": true again.',
  inputSchema: ByHandle,
  annotations: { readOnlyHint: true, destructiveHint: false },
};
const CANCEL_CALL = {
  description:
    'Give up a call that is still running. The command of an exec is killed. A message or a change that is queued still takes place.',
  inputSchema: ByHandle,
  annotations: { readOnlyHint: false, destructiveHint: true },
};

interface McpOptions extends BusAddress {
  /** Patterns of the names of the VMs that the server may use. Without them, it may use only the VMs that it made. */
  vms: string[] | undefined;
  /** Patterns of the names of the secrets that the server may use. Without them, it may use none. */
  secrets: string[] | undefined;
  /** How long a call may take before it answers with a handle. */
  wait: string;
  /** Where the server notes which VMs it made. */
  folder: string;
  signal: AbortSignal;
}

/** Returns when the input ends or the signal is aborted. */
export async function serveMcp(options: McpOptions): Promise<void> {
  const { vms, secrets, folder, signal } = options;
  parse(NamePatterns.optional(), vms, '--vms');
  parse(NamePatterns.optional(), secrets, '--secret');
  const calls = new Calls(durationMsOrNull(parse(PositiveDuration, options.wait, '--wait')));
  const connection = new Connection(options, () => calls.settled());

  const server = new McpServer(
    { name: 'torpor', version: API_VERSION },
    { instructions: vms ? `${INSTRUCTIONS} VM names must match ${vms.join(' or ')}.` : INSTRUCTIONS },
  );
  for (const { name, description, inputSchema, annotations, run } of TOOLS)
    server.registerTool(name, { description, inputSchema, annotations }, (input, request) => {
      const ownVms = new OwnVms(folder, server.server.getClientVersion()?.name ?? '');
      const answer = calls.start(name, request.signal, async (signal, report) => {
        const client = await connection.client();
        const principal = serverPrincipal(options, ownVms);
        return run(input, { client, principal, ownVms: vms ? undefined : ownVms, signal, report });
      });
      return respond(request, answer);
    });
  // These two tools touch only calls that were authorized when they began, and need no bus.
  server.registerTool('wait_for_call', WAIT_FOR_CALL, ({ call }, request) =>
    respond(request, calls.wait(call)),
  );
  server.registerTool('cancel_call', CANCEL_CALL, ({ call }, request) =>
    respond(request, calls.cancel(call)),
  );

  const ended = new Promise((resolve) => {
    process.stdin.once('end', resolve).once('close', resolve);
    signal.addEventListener('abort', resolve);
    server.server.onclose = () => resolve(undefined);
  });
  // An error on stdin also closes stdin, which ends the server, so the callback has nothing to do.
  const input = pipeline(process.stdin, boundedInput(process.stdout), () => undefined);
  await server.connect(new StdioServerTransport(input));
  await ended;
  await server.close();
  process.stdin.destroy();
  // The calls are stopped before the connection closes, because they need the bus to kill their commands.
  await calls.stopAll();
  await connection.close();
}

async function respond(
  request: RequestHandlerExtra<ServerRequest, ServerNotification>,
  answer: Promise<ToolResult>,
): Promise<CallToolResult> {
  const progressToken = request._meta?.progressToken;
  let progress = 0;
  const progressTimer = setInterval(() => {
    if (progressToken === undefined) return;
    const params = { progressToken, progress: ++progress };
    request.sendNotification({ method: 'notifications/progress', params }).catch(() => undefined);
  }, PROGRESS_MS);
  try {
    const result = await answer;
    return { content: [{ type: 'text', text: JSON.stringify(result) }], structuredContent: result };
  } catch (error) {
    const { code, message } = toTorporError(error).toJSON();
    return { content: [{ type: 'text', text: `${code}: ${message}` }], isError: true };
  } finally {
    clearInterval(progressTimer);
  }
}

function serverPrincipal({ vms, secrets = [] }: McpOptions, ownVms: OwnVms): Principal {
  return {
    label: 'This server',
    caller: ownVms.owner,
    // Only tokens have scopes. No tool asks for a scope.
    scopes: [],
    vms: vms ?? ['*'],
    ...(!vms && { ownsUid: (uid: string) => ownVms.has(uid) }),
    secrets,
    remedies: {
      vms: vms
        ? `Use names that match ${vms.join(' or ')}, or ask the user to change --vms.`
        : 'It reaches only the VMs that it made. Create one, or ask the user to add --vms.',
      secrets: 'Ask the user to add --secret with that name.',
    },
  };
}
