import { z } from 'zod';
import { PositiveDuration } from '../../values/duration.js';
import { Name, Port } from '../../values/names.js';
import { NewLink } from '../../values/views.js';
import { declareCommand } from '../declaration.js';
import { VmResult } from '../results.js';

export const LinkVm = z.strictObject({
  vm: Name,
  port: Port.describe("A port of the guest's loopback."),
  public: z.boolean().optional().describe('Let anyone in who has the address, with no token.'),
  expiry: PositiveDuration.optional().describe('How long the link works. The default is "never".'),
});
export type LinkVm = z.infer<typeof LinkVm>;

export const vmLink = declareCommand({
  subject: 'vm.link',
  summary: 'Make a link: a URL that wakes the VM and leads to one of its ports.',
  body: LinkVm,
  result: VmResult.extend({ link: NewLink }),
  events: ['link.created'],
  lane: 'control',
  // A port can be a debugger's, so a link can give away all that a command can.
  resources: ({ vm }) => [{ kind: 'vmContents', vm }],
  rest: {
    id: 'createUrl',
    tag: 'links',
    endpoint: 'POST /v1/vms/{vm}/urls',
    scopes: ['exec'],
    body: LinkVm.omit({ vm: true }),
    status: 201,
    response: { schema: NewLink, from: ({ link }) => link },
  },
});
