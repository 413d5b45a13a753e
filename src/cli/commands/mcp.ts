// `torpor mcp`: starts the MCP server.
import { join } from 'node:path';
import { findBusUrl, torporHome } from '../../bus/connection/address.js';
import { commandWithUrl } from '../command.js';
import { collect } from '../flags/parsers.js';
import { interruption } from '../interrupt.js';

/** The official MCP client cancels a request after 60 s, so a call must answer sooner. */
const DEFAULT_CALL_WAIT = '50s';

export const mcp = commandWithUrl('mcp')
  .description('serve VMs as tools of the Model Context Protocol, on stdin and stdout')
  .option(
    '--vms <pattern>',
    'reach the VMs with such names, as in "scratch-*" or "*"; repeatable (default: only the VMs that it made)',
    collect,
  )
  .option('--secret <name>', 'let the model use and read this secret; repeatable (default: none)', collect)
  .option(
    '--wait <duration>',
    'how long a call may take before it answers with a handle, or "never"',
    DEFAULT_CALL_WAIT,
  )
  .action(async ({ url, vms, secret: secrets, wait }) => {
    const { serveMcp } = await import('../../gateway/mcp/server.js');
    const findUrl = (): Promise<string> => findBusUrl(url);
    const folder = join(torporHome(), 'mcp');
    await serveMcp({ url, findUrl, vms, secrets, wait, folder, signal: interruption() });
  });
