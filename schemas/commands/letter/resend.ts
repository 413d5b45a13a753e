import { z } from 'zod';
import { LetterKey, Name } from '../../values/names.js';
import { declareCommand } from '../declaration.js';

export const letterResend = declareCommand({
  subject: 'letter.resend',
  summary: 'Put a dead letter back in the inbox, under a new id.',
  body: z.strictObject({ vm: Name, letter: LetterKey }),
  result: z.object({ message: Name.describe('The new id of the message.') }),
  events: ['letter.resent'],
  lane: 'none',
  resources: ({ vm, letter }) => [
    { kind: 'vm', vm },
    { kind: 'letterSource', vm, letter },
  ],
  rest: {
    id: 'resendLetter',
    tag: 'records',
    endpoint: 'POST /v1/vms/{vm}/letters/{letter}/resend',
    scopes: ['send', 'manage'],
    status: 202,
    response: { schema: z.object({ id: Name }), from: ({ message }) => ({ id: message }) },
  },
});
