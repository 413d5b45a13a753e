import { Command } from 'commander';
import type { Tree } from '../../../../client/index.js';
import { type BusFlags, withBusFlags } from '../../../arguments.js';
import { print, printJson } from '../../../output.js';
import { withClient } from '../../../session.js';

export const tree = withBusFlags(new Command('tree'))
  .description("print a VM's family of forks, without waking any")
  .argument('<name>')
  .action(async (name: string, flags: BusFlags) => {
    const roots = await withClient(flags, (client) => client.vm(name).tree());
    if (flags.json) printJson(roots);
    else for (const root of roots) draw(root, '', '');
  });

function draw({ name, state, snapshot, forks }: Tree, lead: string, indent: string): void {
  print(`${lead}${name}  ${state}${snapshot === null ? '' : `, from ${snapshot}`}`);
  for (const fork of forks) {
    const isLast = fork === forks.at(-1);
    draw(fork, indent + (isLast ? '└─ ' : '├─ '), indent + (isLast ? '   ' : '│  '));
  }
}
