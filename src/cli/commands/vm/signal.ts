import { Command } from 'commander';
import { quote } from '../../../../schemas/parsing/parse.js';
import { jsonOrText, type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printable, printJson } from '../../output.js';
import { withRequest } from '../../session.js';

export const signal = withRequestFlags(new Command('signal'))
  .description("end the agent's wait on a key, now or when it comes")
  .argument('<name>')
  .argument('<key>')
  .argument('[data]', 'JSON, or else text')
  .action(async (name: string, key: string, data: string | undefined, flags: RequestFlags) => {
    const vm = await withRequest(flags, `Signalling ${name}`, (client, options) =>
      client.signal(name, key, jsonOrText(data), options),
    );
    if (flags.json) printJson(vm);
    else if (vm.wasWaiting === false)
      print(
        `Nothing in ${name} was waiting for ${printable(quote(key))}. The signal is stored for the next wait on that key.`,
      );
    else print(`${name} has the signal`);
  });
