// Refuses a command that needs another system or a missing native module, before the command loads or writes anything.
// Commands that only use the client run wherever Node does.
import type { CommandUnknownOpts } from '@commander-js/extra-typings';
import { loadingObstacle, type NativeModule } from '../../hosts/tools/local/native-modules.js';
import { TorporError } from '../../schemas/errors.js';

const SYSTEM_NAMES: Partial<Record<NodeJS.Platform, string>> = {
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

/** Returns a `preAction` hook, which loads each module to test it. The hook also runs for subcommands, and never for `--help`. */
export function requirePlatform(requirement: Requirement): (command: CommandUnknownOpts) => Promise<void> {
  const { platforms, arch, modules = [] } = requirement;
  return async (command) => {
    const name = `"${fullNameOf(command)}"`;
    if (platforms?.includes(process.platform) === false || (arch && arch !== process.arch)) {
      const wanted = `${platforms?.map(systemNameOf).join(' or ') ?? ''}${arch ? ' on x86-64' : ''}`;
      const here = `${systemNameOf(process.platform)} on ${process.arch}`;
      const where = process.platform === 'win32' ? 'on such a machine or in WSL 2' : 'on such a machine';
      const remoteHint = arch ? ' To use its VMs from here, set NATS_URL to its bus.' : '';
      throw new TorporError(
        'unsupported',
        `${name} needs ${wanted}, and this is ${here}. Run it ${where}.${remoteHint}`,
      );
    }
    for (const module of modules) {
      const obstacle = await loadingObstacle(module);
      if (obstacle !== undefined)
        throw new TorporError('not_installed', `${name} needs the npm package ${module}, which ${obstacle}`);
    }
  };
}

function systemNameOf(platform: NodeJS.Platform): string {
  return SYSTEM_NAMES[platform] ?? platform;
}

function fullNameOf(command: CommandUnknownOpts): string {
  return command.parent ? `${fullNameOf(command.parent)} ${command.name()}` : command.name();
}
