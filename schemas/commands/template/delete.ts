import { z } from 'zod';
import { TemplateReference } from '../../values/names.js';
import { declareCommand } from '../declaration.js';

const DeletedVersions = z.object({ versions: z.array(z.int()).describe('The versions that were deleted.') });

export const templateDelete = declareCommand({
  subject: 'template.delete',
  summary: 'Delete one version of a template, or all. Their VMs go on.',
  body: z.strictObject({ template: TemplateReference.describe('A name alone is every version.') }),
  result: DeletedVersions,
  events: ['template.deleted'],
  lane: 'none',
  resources: () => [{ kind: 'fleet' }],
  target: 'template',
  rest: {
    id: 'deleteTemplate',
    tag: 'fleet',
    endpoint: 'DELETE /v1/templates/{template}',
    scopes: ['admin'],
    isFleetWide: true,
    response: { schema: DeletedVersions, from: ({ versions }) => ({ versions }) },
  },
});
