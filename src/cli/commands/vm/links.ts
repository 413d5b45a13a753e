// `torpor vm`: the commands that make, list and revoke links.
import { busCommand, requestCommand } from '../../command.js';
import { integer } from '../../flags/parsers.js';
import { printList, printResult } from '../../output/print.js';
import { withClient, withRequest } from '../../with-client.js';

const url = requestCommand('url <name>')
  .description('make a link to a port in a VM, and print it; a request to it wakes the VM')
  .argument('<port>', "a port of the guest's loopback", integer(1, 65_535))
  .option('--public', 'let anyone in who has the address (default: the URL holds a token)')
  .option('--expiry <duration>', 'how long it works, such as 1h (default: never)')
  .action(async (name, port, flags) => {
    const link = await withRequest(flags, `Making a link to ${name}`, (client, options) =>
      client.vm(name).url(port, { ...options, public: flags.public, expiry: flags.expiry }),
    );
    printResult(flags, link, link.url);
  });

const urls = busCommand('urls <name>')
  .description("list a VM's links, without their tokens")
  .action(async (name, flags) => {
    printList(flags, await withClient(flags, (client) => client.vm(name).urls()), {
      LINK: (link) => link.id,
      PORT: (link) => String(link.port),
      ACCESS: (link) => (link.public ? 'public' : 'private'),
      EXPIRES: (link) => link.expiresAt ?? 'never',
      URL: (link) => link.url,
    });
  });

const revoke = requestCommand('revoke-url <name>')
  .description('revoke a link, and end the connections that are open through it')
  .argument('<link>', 'its id or its URL')
  .action(async (name, link, flags) => {
    await withRequest(flags, 'Revoking the link', (client, options) =>
      client.vm(name).revokeUrl(link, options),
    );
    printResult(flags, { revoked: true }, 'The link is revoked');
  });

export const vmLinkCommands = [url, urls, revoke];
