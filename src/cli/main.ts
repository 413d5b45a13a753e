#!/usr/bin/env node
import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { z } from 'zod';
import { hasCode } from '../../schemas/errors.js';
import { audit } from './commands/audit.js';
import { bench } from './commands/bench.js';
import { demo } from './commands/demo.js';
import { doctor } from './commands/doctor.js';
import { ls as listEffects } from './commands/effect/ls.js';
import { settle } from './commands/effect/settle.js';
import { events } from './commands/events.js';
import { fileCommands } from './commands/file.js';
import { gateway } from './commands/gateway.js';
import { drain } from './commands/host/drain.js';
import { ls as listHosts } from './commands/host/ls.js';
import { resume } from './commands/host/resume.js';
import { run as runHost } from './commands/host/run.js';
import { ls as listLetters } from './commands/letter/ls.js';
import { resend } from './commands/letter/resend.js';
import { rm as deleteLetter } from './commands/letter/rm.js';
import { show as showLetter } from './commands/letter/show.js';
import { mcp } from './commands/mcp.js';
import { migrate } from './commands/migrate.js';
import { attach } from './commands/process/attach.js';
import { ls as listProcesses } from './commands/process/ls.js';
import { signal as signalProcess } from './commands/process/signal.js';
import { start } from './commands/process/start.js';
import { stop } from './commands/process/stop.js';
import { send } from './commands/send.js';
import { ls as listSnapshots } from './commands/snapshot/ls.js';
import { rm as deleteSnapshot } from './commands/snapshot/rm.js';
import { take } from './commands/snapshot/take.js';
import { gc } from './commands/store/gc.js';
import { verify } from './commands/store/verify.js';
import { build } from './commands/template/build.js';
import { ls as listTemplates } from './commands/template/ls.js';
import { rm as deleteTemplate } from './commands/template/rm.js';
import { trial } from './commands/try.js';
import { up } from './commands/up.js';
import { url } from './commands/url.js';
import { attempt } from './commands/vm/branching/attempt.js';
import { cancel } from './commands/vm/cancel.js';
import { cp } from './commands/vm/workbench/cp.js';
import { create } from './commands/vm/create.js';
import { diff } from './commands/vm/branching/diff.js';
import { evict } from './commands/vm/evict.js';
import { exec } from './commands/vm/workbench/exec.js';
import { fork } from './commands/vm/branching/fork.js';
import { forward } from './commands/vm/workbench/forward.js';
import { logs } from './commands/vm/logs.js';
import { ls } from './commands/vm/ls.js';
import { merge } from './commands/vm/branching/merge.js';
import { promote } from './commands/vm/branching/promote.js';
import { race } from './commands/vm/branching/race.js';
import { restore } from './commands/vm/restore.js';
import { rm } from './commands/vm/rm.js';
import { shell } from './commands/vm/workbench/shell.js';
import { show } from './commands/vm/show.js';
import { signal } from './commands/vm/signal.js';
import { timers } from './commands/vm/timers.js';
import { tree } from './commands/vm/branching/tree.js';
import { update } from './commands/vm/update.js';
import { EXIT_CODE_HELP, reportFailure } from './failure.js';
import { requirePlatform, RUNS_VMS } from './platform.js';

const manifest = readFileSync(new URL('../../../package.json', import.meta.url), 'utf8');
const { version } = z.object({ version: z.string() }).parse(JSON.parse(manifest));

function group(name: string, description: string, commands: Command[]): Command {
  const parent = new Command(name).description(description);
  for (const command of commands) parent.addCommand(command, { isDefault: command === runHost });
  for (const command of [parent, ...commands])
    command.exitOverride().showHelpAfterError('Add --help to see how it is used.');
  return parent;
}

// Read from the words, as a failure can come before they are parsed.
const words = process.argv.slice(2);
const json = (words.includes('--') ? words.slice(0, words.indexOf('--')) : words).includes('--json');
const program = group('torpor', 'A microVM for every AI agent: asleep when idle, woken by a message.', [
  ...[demo, up, send, trial, gateway],
  group('vm', 'create, inspect, work in, branch, hibernate and delete VMs', [
    create,
    ls,
    show,
    update,
    ...[exec, shell, cp, forward],
    ...[fork, promote, tree, attempt, race, diff, merge],
    logs,
    signal,
    cancel,
    timers,
    evict,
    restore,
    rm,
  ]),
  group('process', "start, list, attach to and stop a VM's background processes", [
    start,
    listProcesses,
    attach,
    signalProcess,
    stop,
  ]),
  group('file', "list, read, write and remove a VM's files", fileCommands),
  group('snapshot', 'take, list and delete named snapshots', [take, listSnapshots, deleteSnapshot]),
  group('template', 'build, list and delete templates', [build, listTemplates, deleteTemplate]),
  group('letter', 'list, read, resend and delete dead letters', [
    listLetters,
    showLetter,
    resend,
    deleteLetter,
  ]),
  group('effect', "list and settle an agent's effects", [listEffects, settle]),
  ...[events, audit, url, mcp],
  group('host', 'run, list, drain and resume hosts', [runHost, listHosts, drain, resume]).addHelpText(
    'after',
    '\n"torpor host --data-dir DIR" is short for "torpor host run", whose --help has its flags.',
  ),
  group('store', 'check the snapshot store, and free what nothing needs', [verify, gc]),
  ...[migrate, doctor, bench],
])
  .version(version)
  .enablePositionalOptions()
  .addHelpText('after', EXIT_CODE_HELP);

for (const command of [demo, up, runHost, bench]) requirePlatform(command, RUNS_VMS);
requirePlatform(verify, { platforms: ['linux'], modules: ['koffi'] });
requirePlatform(trial, { platforms: ['linux', 'darwin'] });
requirePlatform(audit, { modules: ['better-sqlite3'] });

// A reader that has had enough, as `head` has, or a terminal that is gone, must not stop a host in mid-hibernation.
for (const stream of [process.stdout, process.stderr]) {
  stream.on('error', (error) => {
    if (!hasCode(error, 'EPIPE', 'EIO')) throw error;
    if (stream === process.stdout) process.emit('SIGHUP', 'SIGHUP');
  });
}

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = reportFailure(error, json);
  // What the failure left open, such as the channel to a VM that could not be hibernated, must not keep the process.
  process.stdout.write('', () => process.stderr.write('', () => process.exit()));
}
