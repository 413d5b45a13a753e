// The fields of the operator's list of secrets that bind a secret to hosts and a header.
import { X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { z } from 'zod';
import { listOrOne } from '../../../schemas/config/file-fields.js';
import { messageOf } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { HTTP_TOKEN } from '../../../schemas/values/headers.js';
import { parseHostPattern } from '../../../schemas/values/host-names.js';
import { HostName } from '../../../schemas/values/network.js';
import type { BoundSecret } from '../../network/egress/control.js';

const HTTPS_PORT = 443;
/** The proxy or the server would act on these, and not take them as a credential. */
const RESERVED_HEADERS =
  /^(host|connection|upgrade|te|trailer|expect|keep-alive|(transfer|accept)-encoding|content-.*)$/;

export const BindingFields = z.object({
  hosts: listOrOne(z.array(HostName).min(1, 'name at least one host').max(LIMITS.networkEntries)).optional(),
  header: z
    .string()
    .toLowerCase()
    .regex(HTTP_TOKEN, 'give only the name of a header, such as "x-api-key"')
    .refine((name) => !RESERVED_HEADERS.test(name), 'that header cannot carry a secret')
    .optional(),
  scheme: z.string().regex(HTTP_TOKEN, 'give one word, such as "Bearer"').optional(),
  username: z
    .string()
    .regex(/^[^:\p{C}]+$/u, 'must not hold a ":"')
    .optional(),
  ca: z.string().min(1).optional(),
});
type BindingFields = z.infer<typeof BindingFields>;

export type Binding = Pick<BoundSecret, 'hosts' | 'header' | 'scheme' | 'username' | 'ca'>;

/** Without `hosts` the guest would get the value, which is not what an operator who wrote `header` expects. */
export function problemWithBinding({
  hosts,
  header,
  scheme,
  username,
  ca,
}: BindingFields): string | undefined {
  if (hosts === undefined && (header ?? scheme ?? username ?? ca) !== undefined)
    return '"header", "scheme", "username" and "ca" need "hosts"';
  return scheme !== undefined && username !== undefined ? 'give "scheme" or "username", not both' : undefined;
}

/** Returns undefined for a secret that the guest is given. `folder` is the one that `ca` is relative to. */
export async function bindingOf(
  fields: BindingFields,
  value: string,
  folder: string,
): Promise<Binding | undefined> {
  const { hosts, header = 'authorization', scheme, username, ca } = fields;
  if (hosts === undefined) return undefined;
  if (!/^[!-~]([ -~]*[!-~])?$/.test(value))
    throw new Error('a header can carry only one line of ASCII, with no space at either end');
  return {
    hosts: hosts.map(parseHostPattern).map(({ host, port = HTTPS_PORT }) => ({ host, port })),
    header,
    scheme,
    username,
    ca: ca === undefined ? undefined : await readCertificates(resolve(folder, ca)),
  };
}

/** It is the same in every VM, so that it can be written in a template's `env` or in a file. */
export function placeholderOf(name: string): string {
  return `torpor-placeholder-${name}`;
}

async function readCertificates(file: string): Promise<string> {
  try {
    const text = await readFile(file, 'utf8');
    new X509Certificate(text);
    return text;
  } catch (error) {
    throw new Error(`its "ca" is not a file of PEM certificates (${messageOf(error)})`, { cause: error });
  }
}
