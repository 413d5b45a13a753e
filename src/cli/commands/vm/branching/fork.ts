import { Command } from 'commander';
import { LIMITS } from '../../../../../schemas/limits.js';
import { integer, type RequestFlags, withRequestFlags } from '../../../arguments.js';
import { note, print, printJson } from '../../../output.js';
import { withRequest } from '../../../session.js';
import { type OptionFlags, optionsOf, withOptionFlags } from '../../../vm-options.js';

const command = withRequestFlags(new Command('fork'))
  .description('start copies of a running or sleeping VM, and print their names')
  .argument('<name>')
  .argument('[children...]', 'their names; without any, they are made up')
  .option('-n, --count <n>', 'how many (default: 1)', integer(1, LIMITS.forks));

export const fork = withOptionFlags(command, { showDefaults: false }).action(
  async (
    name: string,
    names: string[],
    { url, json, id, wait, traceparent, ...given }: RequestFlags & OptionFlags & { count?: number },
  ) => {
    const { snapshot, children } = await withRequest(
      { url, id, wait, traceparent },
      `Forking ${name}`,
      (client, asked) =>
        client
          .vm(name)
          .fork({ ...optionsOf(given, []), ...asked, names: names.length > 0 ? names : undefined }),
    );
    const results = children.map((child) => ({
      name: child.name,
      ok: child.ok,
      error: child.ok ? undefined : child.error,
    }));
    if (json) printJson({ snapshot, children: results });
    for (const child of json ? [] : results) {
      if (child.error) note(`torpor: ${child.name} failed: ${child.error.message} (${child.error.code})`);
      else print(child.name);
    }
    if (results.some(({ ok }) => !ok)) process.exitCode = 1;
  },
);
