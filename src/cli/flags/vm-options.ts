// The flags for a VM's options, which `vm create`, `vm update` and `vm fork` share.
import type { Command, OptionValues } from '@commander-js/extra-typings';
import { LIMITS } from '../../../schemas/limits.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { type AgentPolicy, AgentPolicyInput } from '../../../schemas/values/agent-policy.js';
import type { Network } from '../../../schemas/values/network.js';
import { DEFAULT_OPTIONS, type Options, toArgv } from '../../../schemas/values/options.js';
import type { RequestFlags } from '../command.js';
import {
  collect,
  collectPair,
  collectVariable,
  commandOf,
  HTTP_HELP,
  httpFlag,
  integer,
  type Pairs,
} from './parsers.js';

type VmOptionFlags = Partial<Omit<Options, 'command' | 'labels' | 'secrets' | 'hostLabels' | 'agents'>> & {
  /** `--no-agents` sets this to false. */
  agents?: Pairs | false;
  hostLabel?: Pairs | false;
  /** `--no-secret` sets this to false. */
  secret?: string[] | false;
  label?: Pairs;
  deleteAfter?: string;
};

export function withVmOptionFlags<Args extends unknown[], Flags extends OptionValues>(
  command: Command<Args, Flags>,
  { showDefaults }: { showDefaults: boolean },
): Command<Args, Flags & VmOptionFlags> {
  const help = (
    text: string,
    name: 'keepalive' | 'checkpoint' | 'timeout' | 'maxAttempts' | 'memoryMib',
  ): string => (showDefaults ? `${text} (default: ${DEFAULT_OPTIONS[name]})` : text);
  command
    .option('-e, --env <name[=value]>', 'a variable for the agent; repeatable', collectVariable)
    .option('--http <port[/path]>', `${HTTP_HELP}, or "none"`, httpFlag)
    .option('--cwd <folder>', 'the working folder of the agent and of execs')
    .option('--secret <name>', 'a secret for the host to give it; repeatable', collect)
    .option('--no-secret', 'give it no secrets')
    .option('-l, --label <name=value>', 'a label; repeatable', collectPair)
    .option('--keepalive <duration>', help('idle time before it hibernates, "auto" or "never"', 'keepalive'))
    .option(
      '--checkpoint <duration>',
      help('how often it is snapshotted while busy, or "reply"', 'checkpoint'),
    )
    .option('--timeout <duration>', help('for one attempt at a message', 'timeout'))
    .option(
      '--max-attempts <n>',
      help('attempts before a message is dead-lettered', 'maxAttempts'),
      integer(1, 100),
    )
    .option('--ttl <duration>', 'idle time before it is deleted, or "never"')
    .option('--delete-after <duration>', 'delete it this long from now, even if it is working, or "never"')
    .option(
      '--keep-snapshots <n>',
      'how many automatic snapshots are kept, with the latest',
      integer(1, LIMITS.keptSnapshots),
    )
    .option('--host-label <name=value>', 'wake it only on hosts with this label; repeatable', collectPair)
    .option('--no-host-label', 'wake it on any host')
    .option('--memory-mib <n>', help('memory for the agent', 'memoryMib'), integer(32, 65_536))
    .option(
      '--network <policy>',
      `"public", "none", or an allow-list such as "api.example.com,*.github.com,10.1.0.0/16"${showDefaults ? ' (default: public, if the host can enforce it)' : ''}`,
      collectNetwork,
    )
    .option(
      '--agents <name=value>',
      'what its agent may do to other VMs, such as "reach=billing,team-*" or "maxChildren=100"; repeatable',
      collectPair,
    )
    .option('--no-agents', 'let its agent reach only its own children, within the default limits');
  return command;
}

/** Separates the flags of the request itself from those that set the VM's options. `argv` is the agent's command. */
export function splitVmFlags<T extends RequestFlags & VmOptionFlags>(
  { url, json, id, wait, traceparent, label, secret, hostLabel, agents, ...others }: T,
  argv: string[],
): {
  request: RequestFlags;
  vmOptions: Omit<T, keyof RequestFlags | 'label' | 'secret' | 'hostLabel' | 'agents'> & Partial<Options>;
} {
  const vmOptions = {
    ...others,
    ...(label && { labels: label }),
    ...(secret !== undefined && { secrets: secret || [] }),
    ...(hostLabel !== undefined && { hostLabels: hostLabel || {} }),
    ...(agents !== undefined && { agents: toAgentPolicy(agents || {}) }),
    ...(argv.length > 0 && { command: toArgv(commandOf(argv)) }),
  };
  return { request: { url, json, id, wait, traceparent }, vmOptions };
}

function toAgentPolicy({ reach, templates, ...limits }: Pairs): AgentPolicy {
  const lists = { reach: reach?.split(/[\s,]+/), templates: templates?.split(/[\s,]+/) };
  return parse(AgentPolicyInput, { ...limits, ...lists }, '--agents');
}

/** Repeating the flag adds to the list. */
function collectNetwork(text: string, earlier: Network = []): Network {
  const entries = [earlier, text.toLowerCase().split(/[\s,]+/)].flat().filter((entry) => entry !== '');
  const [only] = entries;
  return entries.length === 1 && (only === 'public' || only === 'none') ? only : entries;
}
