// The client runs wherever Node does. A command that needs more says so before it loads or writes anything.
import type { Command } from 'commander';
import { loadingObstacle, type NativeModule } from '../../hosts/tools/local/native-modules.js';
import { TorporError } from '../../schemas/errors.js';

const SYSTEMS: Partial<Record<NodeJS.Platform, string>> = {
  linux: 'Linux',
  darwin: 'macOS',
  win32: 'Windows',
};

interface Requirement {
  platforms?: NodeJS.Platform[];
  arch?: 'x64';
  modules?: NativeModule[];
}

export const RUNS_VMS: Requirement = {
  platforms: ['linux'],
  arch: 'x64',
  modules: ['koffi', 'better-sqlite3'],
};

/** It holds for the command's subcommands too, and never for `--help`. */
export function requirePlatform(command: Command, { platforms, arch, modules = [] }: Requirement): void {
  command.hook('preAction', async () => {
    const name = `"${wordsOf(command)}"`;
    if (platforms?.includes(process.platform) === false || (arch && arch !== process.arch)) {
      const wanted = `${platforms?.map(systemOf).join(' or ') ?? ''}${arch ? ' on x86-64' : ''}`;
      const here = `${systemOf(process.platform)} on ${process.arch}`;
      const where = process.platform === 'win32' ? 'on such a machine or in WSL 2' : 'on such a machine';
      const client = arch ? ' To use its VMs from here, set NATS_URL to its bus.' : '';
      throw new TorporError(
        'unsupported',
        `${name} needs ${wanted}, and this is ${here}. Run it ${where}.${client}`,
      );
    }
    for (const module of modules) {
      const obstacle = await loadingObstacle(module);
      if (obstacle !== undefined)
        throw new TorporError('not_installed', `${name} needs the npm package ${module}, which ${obstacle}`);
    }
  });
}

function systemOf(platform: NodeJS.Platform): string {
  return SYSTEMS[platform] ?? platform;
}

function wordsOf(command: Command): string {
  return command.parent ? `${wordsOf(command.parent)} ${command.name()}` : command.name();
}
