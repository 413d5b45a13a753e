import { join } from 'node:path';
import { Command } from 'commander';
import { torporHome } from '../../bus/address.js';
import { collect, withUrl } from '../arguments.js';
import { interruption } from '../interrupt.js';

export const mcp = withUrl(new Command('mcp'))
  .description('serve VMs as tools of the Model Context Protocol, on stdin and stdout')
  .option(
    '--vms <pattern>',
    'reach the VMs with such names, as in "scratch-*" or "*"; repeatable (default: only the VMs that it made)',
    collect,
  )
  .option('--secret <name>', 'let the model use and read this secret; repeatable (default: none)', collect)
  .action(async ({ url, vms, secret }: { url?: string; vms?: string[]; secret?: string[] }) => {
    const { serveMcp } = await import('../../gateway/mcp/server.js');
    await serveMcp({ url, vms, secrets: secret, folder: join(torporHome(), 'mcp'), signal: interruption() });
  });
