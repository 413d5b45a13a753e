import { Command } from 'commander';
import { collect, withUrl } from '../arguments.js';
import { interruption } from '../interrupt.js';

export const mcp = withUrl(new Command('mcp'))
  .description('serve VMs as tools of the Model Context Protocol, on stdin and stdout')
  .option('--vms <pattern>', 'only VMs with such names, as in "scratch-*"; repeatable', collect)
  .action(async ({ url, vms }: { url?: string; vms?: string[] }) => {
    const { serveMcp } = await import('../../gateway/mcp/server.js');
    await serveMcp({ url, vms, signal: interruption() });
  });
