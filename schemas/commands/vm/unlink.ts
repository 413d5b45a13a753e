import { z } from 'zod';
import { LinkId, Name } from '../../values/names.js';
import { declareCommand } from '../declaration.js';
import { VmResult } from '../results.js';

export const vmUnlink = declareCommand({
  subject: 'vm.unlink',
  summary: 'Revoke a link, and end the connections that are open through it.',
  body: z.strictObject({ vm: Name, link: LinkId }),
  result: VmResult,
  events: ['link.revoked', 'tunnel.closed'],
  lane: 'control',
  resources: ({ vm }) => [{ kind: 'vmContents', vm }],
  rest: { id: 'revokeUrl', tag: 'links', endpoint: 'DELETE /v1/vms/{vm}/urls/{link}', scopes: ['exec'] },
});
