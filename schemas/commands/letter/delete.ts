import { z } from 'zod';
import { LetterKey, Name, UNREADABLE_NAME } from '../../values/names.js';
import { declareCommand } from '../declaration.js';

export const letterDelete = declareCommand({
  subject: 'letter.delete',
  summary: 'Delete a dead letter.',
  body: z.strictObject({ vm: z.union([Name, z.literal(UNREADABLE_NAME)]), letter: LetterKey }),
  result: z.object({}),
  events: ['letter.deleted'],
  lane: 'none',
  resources: ({ vm }) => [{ kind: 'vm', vm }],
  rest: {
    id: 'deleteLetter',
    tag: 'records',
    endpoint: 'DELETE /v1/vms/{vm}/letters/{letter}',
    scopes: ['manage'],
  },
});
