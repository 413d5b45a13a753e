import { Command } from 'commander';
import { findBusUrl } from '../../bus/address.js';
import { print, printJson } from '../output.js';

export const url = new Command('url')
  .description("print the bus's address with its credentials, for a plain NATS client")
  .option('--json', 'print JSON')
  .action(async ({ json }: { json?: boolean }) => {
    const found = await findBusUrl();
    if (json) printJson({ url: found });
    else print(found);
  });
