// Torpor's VMs as tools of the Model Context Protocol, on stdin and stdout.
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import type { CallToolResult } from '@modelcontextprotocol/sdk/types.js';
import { API_VERSION } from '../../../schemas/api.js';
import { toTorporError } from '../../../schemas/errors.js';
import { NamePatterns } from '../../../schemas/gateway.js';
import { parse } from '../../../schemas/parse.js';
import { connect, type Torpor } from '../../client/index.js';
import { Reach } from '../api/reach.js';
import { SecretAccess } from '../api/secret-access.js';
import { BRANCH_TOOLS } from './branch-tools.js';
import { OwnVms } from './own-vms.js';
import type { Session } from './tool.js';
import { VM_TOOLS } from './vm-tools.js';
import { WORK_TOOLS } from './work-tools.js';

/** A client gives up on a call that is silent for a minute or so. */
const PROGRESS_MS = 5000;

const INSTRUCTIONS =
  'Each VM is a Linux machine that keeps its files, memory and processes between calls, and sleeps when idle. ' +
  'Take a snapshot before a risky step, and roll back if it goes wrong. To try several things, fork, and promote the best.';

interface McpOptions {
  url: string | undefined;
  /** Patterns of names. Without them, only the VMs that it made. */
  vms: string[] | undefined;
  /** Patterns of the names of secrets. Without them, none. */
  secrets: string[] | undefined;
  /** Where it notes which VMs it made. */
  folder: string;
  signal: AbortSignal;
}

/** Returns when the input ends or the signal is aborted. */
export async function serveMcp(options: McpOptions): Promise<void> {
  const { url, vms, secrets, folder, signal } = options;
  parse(NamePatterns.optional(), vms, '--vms');
  parse(NamePatterns.optional(), secrets, '--secret');
  // The bus is first needed at a call, where the model or its user sees why it cannot be reached.
  let connecting: Promise<Torpor> | undefined;
  const connected = (): Promise<Torpor> =>
    (connecting ??= connect({ url }).catch((error: unknown) => {
      connecting = undefined;
      throw error;
    }));

  const server = new McpServer(
    { name: 'torpor', version: API_VERSION },
    { instructions: vms ? `${INSTRUCTIONS} VM names must match ${vms.join(' or ')}.` : INSTRUCTIONS },
  );
  const calls = new Set<Promise<unknown>>();
  for (const { name, run, ...described } of [...VM_TOOLS, ...WORK_TOOLS, ...BRANCH_TOOLS])
    server.registerTool(name, described, async (input, extra): Promise<CallToolResult> => {
      const progressToken = extra._meta?.progressToken;
      let progress = 0;
      const ticking = setInterval(() => {
        if (progressToken === undefined) return;
        const params = { progressToken, progress: ++progress };
        extra.sendNotification({ method: 'notifications/progress', params }).catch(() => undefined);
      }, PROGRESS_MS);
      const own = new OwnVms(folder, server.server.getClientVersion()?.name ?? '');
      const call = connected().then((client) =>
        run(input, { ...rightsOf(client, options, own), client, signal: extra.signal }),
      );
      calls.add(call);
      try {
        const result = await call;
        return { content: [{ type: 'text', text: JSON.stringify(result) }], structuredContent: result };
      } catch (error) {
        const { code, message } = toTorporError(error).toJSON();
        return { content: [{ type: 'text', text: `${code}: ${message}` }], isError: true };
      } finally {
        clearInterval(ticking);
        calls.delete(call);
      }
    });

  const ended = new Promise((resolve) => {
    process.stdin.once('end', resolve).once('close', resolve);
    signal.addEventListener('abort', resolve);
    server.server.onclose = () => resolve(undefined);
  });
  await server.connect(new StdioServerTransport());
  await ended;
  // This aborts the calls, which need the bus to kill their commands.
  await server.close();
  await Promise.allSettled(calls);
  await (await connecting?.catch(() => undefined))?.close();
}

function rightsOf(
  client: Torpor,
  { vms, secrets = [] }: McpOptions,
  own: OwnVms,
): Omit<Session, 'client' | 'signal'> {
  const who = 'This server';
  const reach = new Reach(
    client,
    vms
      ? { vms, who, remedy: `Use names that match ${vms.join(' or ')}, or ask the user to change --vms.` }
      : {
          ...{ vms: ['*'], hasUid: (uid: string) => own.has(uid), who },
          remedy: 'It reaches only the VMs that it made. Create one, or ask the user to add --vms.',
        },
  );
  const remedy = 'Ask the user to add --secret with that name.';
  return {
    reach,
    secrets: new SecretAccess(client, reach, { patterns: secrets, who, remedy }),
    caller: own.owner,
    own: vms ? undefined : own,
  };
}
