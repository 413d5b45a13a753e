// Torpor's VMs as tools of the Model Context Protocol, on stdin and stdout.
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import type { CallToolResult } from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import { API_VERSION } from '../../../schemas/api.js';
import { TorporError, toTorporError } from '../../../schemas/errors.js';
import { parse, quote } from '../../../schemas/parse.js';
import { connect, type Torpor } from '../../client/index.js';
import { type Limit, Reach } from '../api/reach.js';
import { matchesAny } from '../patterns.js';
import { BRANCH_TOOLS } from './branch-tools.js';
import { VM_TOOLS } from './vm-tools.js';
import { WORK_TOOLS } from './work-tools.js';

/** A client gives up on a call that is silent for a minute or so. */
const PROGRESS_MS = 5000;
const Patterns = z
  .array(z.string().regex(/^[\w*-]{1,63}$/, 'use a name, with "*" for any characters'))
  .optional();

const INSTRUCTIONS =
  'Each VM is a Linux machine that keeps its files, memory and processes between calls, and sleeps when idle. ' +
  'Take a snapshot before a risky step, and roll back if it goes wrong. To try several things, fork, and promote the best.';

interface McpOptions {
  url: string | undefined;
  /** Patterns of names. Without them, every VM. */
  vms: string[] | undefined;
  signal: AbortSignal;
}

/** Returns when the input ends or the signal is aborted. */
export async function serveMcp({ url, vms, signal }: McpOptions): Promise<void> {
  const limit = limitTo(parse(Patterns, vms, '--vms'));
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
      const call = connected().then((client) =>
        run(input, { client, reach: new Reach(client, limit), signal: extra.signal }),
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

function limitTo(vms: string[] | undefined): Limit {
  const remedy = `Use names that match ${vms?.join(' or ') ?? '*'}, or ask the user to change --vms.`;
  return {
    ...{ vms, remedy, who: 'This server' },
    assert(vm) {
      if (!matchesAny(vms, vm))
        throw new TorporError('forbidden', `This server is not for ${quote(vm)}. ${remedy}`);
    },
  };
}
