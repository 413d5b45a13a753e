import type { FastifyRequest } from 'fastify';
import { TorporError } from '../../schemas/errors.js';
import type { Scope } from '../../schemas/config/gateway.js';
import { quote } from '../../schemas/parsing/parse.js';
import { matchesAny } from '../access/patterns.js';
import { isSameSecret } from './signing.js';

/** What a token may do. */
export interface Grant {
  name: string;
  scopes: Scope[];
  /** Patterns of names. Without them, every VM. */
  vms?: string[] | undefined;
  /** Patterns of the names of secrets. Without them none, or every one for an admin of all VMs. */
  secrets?: string[] | undefined;
}

function bearerOf({ headers }: FastifyRequest): string | undefined {
  return /^bearer +(\S+) *$/i.exec(headers.authorization ?? '')?.[1];
}

/** Refuses a request that has no token with this scope. */
export function authorize(
  tokens: (Grant & { secret: string })[],
  request: FastifyRequest,
  scope: Scope,
): Grant {
  const given = bearerOf(request) ?? '';
  const [grant] = tokens.filter(({ secret }) => isSameSecret(secret, given));
  if (!grant)
    throw new TorporError(
      'unauthenticated',
      'The token is missing or wrong. Send it as "Authorization: Bearer TOKEN".',
    );
  if (grant.scopes.includes(scope) || grant.scopes.includes('admin')) return grant;
  throw new TorporError(
    'forbidden',
    `The token ${grant.name} lacks the scope "${scope}". Add that in the gateway's file.`,
  );
}

export function assertReaches({ name, vms }: Grant, vm: string): void {
  if (!matchesAny(vms, vm))
    throw new TorporError(
      'forbidden',
      `The token ${name} is not for ${quote(vm)}. Add that to its "vms" in the gateway's file.`,
    );
}
