// `torpor vm`: the commands about the agent's output, waits, messages and timers.
import { quote } from '../../../../schemas/parsing/parse.js';
import { busCommand, requestCommand } from '../../command.js';
import { jsonOrText } from '../../flags/parsers.js';
import { interruption } from '../../interrupt.js';
import { printable, printJsonLine, printList, printResult, writeText } from '../../output/print.js';
import { withClient, withRequest } from '../../with-client.js';

const logs = busCommand('logs <name>')
  .description("print the agent's output, without waking the VM")
  .option('-f, --follow', 'go on printing new output')
  .action((name, flags) =>
    withClient(flags, async (client) => {
      for await (const piece of client.logs(name, { follow: flags.follow, signal: interruption() })) {
        if (flags.json) printJsonLine(piece);
        else writeText(process.stdout, piece.text);
      }
    }),
  );

const signal = requestCommand('signal <name> <key>')
  .description("end the agent's wait on a key, now or when it comes")
  .argument('[data]', 'JSON, or else text')
  .action(async (name, key, data, flags) => {
    const vm = await withRequest(flags, `Signalling ${name}`, (client, options) =>
      client.signal(name, key, jsonOrText(data), options),
    );
    const storedText = `Nothing in ${name} was waiting for ${printable(quote(key))}. The signal is stored for the next wait on that key.`;
    printResult(flags, vm, vm.wasWaiting === false ? storedText : `${name} has the signal`);
  });

const cancel = requestCommand('cancel <name>')
  .description('interrupt the message in progress, or drop a queued one')
  .argument('[message]', 'its id; without it, the oldest that has no answer')
  .action(async (name, id, flags) => {
    const message = await withRequest(flags, `Cancelling in ${name}`, (client, options) =>
      client.cancel(name, { ...options, message: id }),
    );
    const text =
      message === null ? `${name} has no such message without an answer` : `${message} is cancelled`;
    printResult(flags, { message }, text);
  });

const timers = busCommand('timers <name>')
  .description("list the agent's timers, without waking the VM")
  .action(async (name, flags) => {
    const found = await withClient(flags, (client) => client.listTimers(name));
    printList(flags, found, {
      KEY: (timer) => timer.key,
      DUE: (timer) => timer.dueAt,
      REPEATS: ({ every, cron, timezone }) => [every, cron, timezone].filter(Boolean).join(' '),
    });
  });

export const vmAgentCommands = [logs, signal, cancel, timers];
