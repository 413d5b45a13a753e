import { Command, Option } from 'commander';
import { TorporError } from '../../../schemas/errors.js';
import { findBusUrl, torporHome } from '../../bus/address.js';
import { print, printJson } from '../output.js';
import { readAccess } from '../own-gateway.js';

type Flags = Partial<Record<'json' | 'gateway' | 'token' | 'console', boolean>>;

export const url = new Command('url')
  .description("print the bus's address with its credentials, for a plain NATS client")
  .addOption(
    new Option('--gateway', 'the URL of the gateway of "torpor up" instead').conflicts(['token', 'console']),
  )
  .addOption(new Option('--token', 'its token, which may do everything').conflicts('console'))
  .option('--console', 'a link to its console, with that token')
  .option('--json', 'print JSON')
  .action(async (flags: Flags) => {
    const found =
      (flags.gateway ?? flags.token ?? flags.console) ? await ofGateway(flags) : await findBusUrl();
    if (flags.json) printJson({ [flags.token ? 'token' : 'url']: found });
    else print(found);
  });

async function ofGateway(flags: Flags): Promise<string> {
  const access = await readAccess(torporHome());
  if (!access) throw new TorporError('not_found', 'No gateway was found. Start one with "torpor up".');
  if (flags.token) return access.token;
  return flags.console ? `${access.url}/#token=${encodeURIComponent(access.token)}` : access.url;
}
