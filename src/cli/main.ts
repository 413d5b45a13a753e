#!/usr/bin/env node
// The `torpor` program. Each file in commands/ exports a command or a list of them, and this file puts them in order.
// To add a command, define it in the file of its topic, and add it to that file's list or to the one below.
import { readFileSync } from 'node:fs';
import type { CommandUnknownOpts } from '@commander-js/extra-typings';
import { z } from 'zod';
import { hasCode } from '../../schemas/errors.js';
import { group } from './command.js';
import { auditCommands } from './commands/audit.js';
import { effectCommands } from './commands/effect.js';
import { events } from './commands/events.js';
import { fileCommands } from './commands/file.js';
import { hostCommands } from './commands/fleet/host.js';
import { migrate } from './commands/fleet/migrate.js';
import { storeCommands } from './commands/fleet/store.js';
import { gateway } from './commands/gateway.js';
import { letterCommands } from './commands/letter.js';
import { bench } from './commands/local/bench.js';
import { demo } from './commands/local/demo.js';
import { doctor } from './commands/local/doctor.js';
import { tryCommand } from './commands/local/try.js';
import { up } from './commands/local/up.js';
import { url } from './commands/local/url.js';
import { mcp } from './commands/mcp.js';
import { processCommands } from './commands/process.js';
import { send } from './commands/send.js';
import { snapshotCommands } from './commands/snapshot.js';
import { templateCommands } from './commands/template.js';
import { vmAgentCommands } from './commands/vm/agent.js';
import { vmBranchingCommands } from './commands/vm/branching.js';
import { vmMergingCommands } from './commands/vm/merging.js';
import { vmRecordCommands } from './commands/vm/records.js';
import { vmLinkCommands } from './commands/vm/links.js';
import { vmStateCommands } from './commands/vm/state.js';
import { vmWorkbenchCommands } from './commands/vm/workbench.js';
import { webhookCommands } from './commands/webhook.js';
import { EXIT_CODE_HELP, reportFailure } from './failure.js';
import { STDOUT_CLOSED } from './interrupt.js';
import { makeRoomForBuffers } from './heap.js';
import { requirePlatform } from './platform.js';

makeRoomForBuffers();

const manifest = readFileSync(new URL('../../../package.json', import.meta.url), 'utf8');
const { version } = z.object({ version: z.string() }).parse(JSON.parse(manifest));

const program = group('torpor', 'A microVM for every AI agent: asleep when idle, woken by a message.', [
  demo,
  up,
  send,
  tryCommand,
  gateway,
  group('webhook', 'list, show and replay the requests that webhooks have received', webhookCommands),
  group('vm', 'create, inspect, work in, branch, hibernate and delete VMs', [
    ...vmRecordCommands,
    ...vmWorkbenchCommands,
    ...vmLinkCommands,
    ...vmBranchingCommands,
    ...vmMergingCommands,
    ...vmAgentCommands,
    ...vmStateCommands,
  ]),
  group('process', "start, list, attach to and stop a VM's background processes", processCommands),
  group('file', "list, read, write, watch and remove a VM's files", fileCommands),
  group('snapshot', 'take, list and delete named snapshots', snapshotCommands),
  group('template', 'build, list and delete templates', templateCommands),
  group('letter', 'list, read, resend and delete dead letters', letterCommands),
  group('effect', "list and settle an agent's effects", effectCommands),
  events,
  group('audit', 'find who did what; keep, query and verify a SQLite copy of the events', auditCommands).hook(
    'preAction',
    requirePlatform({ modules: ['better-sqlite3'] }),
  ),
  url,
  mcp,
  group('host', 'run, list, drain and resume hosts', hostCommands, 'run').addHelpText(
    'after',
    '\n"torpor host --data-dir DIR" is short for "torpor host run", whose --help has its flags.',
  ),
  group('store', 'check the snapshot store, and free what nothing needs', storeCommands),
  migrate,
  doctor,
  bench,
])
  .version(version)
  .enablePositionalOptions()
  .addHelpText('after', EXIT_CODE_HELP);

/** Makes Commander throw on a usage error instead of exiting, so that `reportFailure` chooses the exit code. */
function throwOnUsageErrors(command: CommandUnknownOpts): void {
  command.exitOverride().showHelpAfterError('Add --help to see how it is used.');
  command.commands.forEach(throwOnUsageErrors);
}
throwOnUsageErrors(program);

// `--json` is read from the raw arguments, because a failure can come before they are parsed.
const args = process.argv.slice(2);
const json = (args.includes('--') ? args.slice(0, args.indexOf('--')) : args).includes('--json');

// A closed pipe, as after `| head`, or a closed terminal must not crash a host while it hibernates its VMs.
// A closed stdout stops a command that has called `interruption()`.
for (const stream of [process.stdout, process.stderr]) {
  stream.on('error', (error) => {
    if (!hasCode(error, 'EPIPE', 'EIO')) throw error;
    if (stream === process.stdout) (process as NodeJS.EventEmitter).emit(STDOUT_CLOSED);
  });
}

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = reportFailure(error, json);
  // Exit once the output is flushed. The failure may have left something open, such as the channel to a VM.
  process.stdout.write('', () => process.stderr.write('', () => process.exit()));
}
