// The HTTP interface that the agent speaks. docs/guest.md lists its calls.
import { TorporError } from '../../../schemas/errors.js';
import { type Draft, refuse } from '../draft.js';
import type { HttpCall, Routes } from './call.js';
import { JOURNAL_ROUTES } from './journal.js';
import { LIFECYCLE_ROUTES } from './lifecycle.js';
import { MESSAGE_ROUTES } from './messages.js';
import { OTHER_AGENT_ROUTES } from './other-agents.js';

const ROUTES: Routes = { ...MESSAGE_ROUTES, ...LIFECYCLE_ROUTES, ...JOURNAL_ROUTES, ...OTHER_AGENT_ROUTES };

export function route(draft: Draft, input: Omit<HttpCall, 'draft' | 'argument' | 'query'>): void {
  const { method, target, refusal } = input.request;
  const [, name = '', argument, query = ''] = /^\/(\w+)(?:\/([^?]+))?(?:\?(.*))?$/.exec(target) ?? [];
  const handle = ROUTES[`${method} /${name}${argument === undefined ? '' : '/*'}`];
  try {
    if (refusal) throw refusal;
    if (!handle)
      throw new TorporError(
        'not_found',
        `There is no such call. They are: ${Object.keys(ROUTES).join(', ')}.`,
      );
    handle({ ...input, draft, argument: decode(argument ?? ''), query: new URLSearchParams(query) });
  } catch (error) {
    if (!(error instanceof TorporError)) throw error;
    refuse(draft, input.connection, error.toJSON());
  }
}

function decode(argument: string): string {
  try {
    return decodeURIComponent(argument);
  } catch {
    throw new TorporError('invalid_request', 'The path has a stray "%". Write it as "%25".');
  }
}
