// The MCP tools that make and revoke links.
import { LinkVm, vmLink } from '../../../schemas/commands/vm/link.js';
import { vmUnlink } from '../../../schemas/commands/vm/unlink.js';
import { tool } from './tool.js';

/** The field `public` is left out, so that a model cannot open a VM to everyone. */
const { vm, port, expiry } = LinkVm.shape;

export const LINK_TOOLS = [
  tool('create_url', {
    effect: 'adds',
    description:
      'Make a private URL for an HTTP server in a VM, such as a dev server. Whoever has the whole URL can open it, which wakes the VM.',
    input: { vm, port, expiry },
    resources: (input) => vmLink.resources(input),
    async run(input, { handle, signal }) {
      const { id, url, expiresAt } = await handle(input.vm).url(input.port, { expiry: input.expiry, signal });
      return { link: id, url, expiresAt };
    },
  }),
  tool('revoke_url', {
    effect: 'destroys',
    description: 'Revoke a URL, by the "link" that create_url gave.',
    input: vmUnlink.body.shape,
    resources: (input) => vmUnlink.resources(input),
    async run(input, { handle, signal }) {
      await handle(input.vm).revokeUrl(input.link, { signal });
      return { revoked: input.link };
    },
  }),
];
