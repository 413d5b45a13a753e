import { Command } from 'commander';
import { jsonOrText, type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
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
    else print(`${name} has the signal`);
  });
