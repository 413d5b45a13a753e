// The section `links` of the gateway's file.
import { isIP } from 'node:net';
import { z } from 'zod';
import { HEADER } from '../values/headers.js';
import { Name, Port, TemplateReference } from '../values/names.js';
import { asNumber } from './as-written.js';
import { withEmptyFields, withShortForm } from './file-fields.js';
import { RouteOptions } from './route-options.js';

const PREFIX_CHARACTERS = 20;

/** Without a scheme or a port, links have those of the gateway. */
export interface LinkDomain {
  hostname: string;
  scheme: string | undefined;
  port: number | undefined;
}

/** Takes `vms.example.com`, also with `*.`, a port or a scheme. Gives undefined for anything else. */
export function readDomain(text: string): LinkDomain | undefined {
  const [, written, name, port] =
    /^(?:(https?):\/\/)?(?:\*?\.)?([^/:@?#\s]+?)\.?(?::(\d+))?\/?$/i.exec(text) ?? [];
  const address = `http://${name ?? ''}:${port ?? ''}`;
  if (!URL.canParse(address)) return undefined;
  const { hostname } = new URL(address);
  if (isIP(hostname) !== 0 || !/^[a-z\d-]+(\.[a-z\d-]+)*$/.test(hostname)) return undefined;
  const scheme = written?.toLowerCase();
  const usualPort = scheme === undefined ? undefined : scheme === 'https' ? 443 : 80;
  return { hostname, scheme, port: port === undefined ? usualPort : Number(port) };
}

const Domain = z
  .string()
  .refine(readDomain, 'use a domain such as vms.example.com, or https://vms.example.com behind a proxy')
  .describe('Each link gets a host name under it.');

const UserRoute = z
  .strictObject({
    template: TemplateReference.optional(),
    snapshot: Name.optional(),
    port: asNumber(Port).describe("Where the app listens, on the guest's loopback."),
    header: z
      .string()
      .regex(/^[\w-]+$/, "use a header's name, such as X-Forwarded-User")
      .default(HEADER.user)
      .describe("The header that has the user's id."),
    vm: Name.max(PREFIX_CHARACTERS)
      .optional()
      .describe("The start of each VM's name. The default is the route's name."),
    options: RouteOptions.optional().describe('The options of a VM that the route creates.'),
  })
  .refine(
    ({ template, snapshot }) => (template === undefined) !== (snapshot === undefined),
    'give either "template" or "snapshot"',
  );
export type UserRoute = z.infer<typeof UserRoute>;

const RouteName = z
  .string()
  .max(PREFIX_CHARACTERS)
  .regex(/^[a-z\d]([a-z\d-]*[a-z\d])?$/i, 'it is part of a host name, so use letters, digits and "-"');

export const LinkSettings = withShortForm(
  withEmptyFields(
    z.strictObject({
      domain: Domain.optional(),
      routes: z.record(RouteName, withEmptyFields(UserRoute)).default({}),
    }),
  ),
  Domain,
  (value) => (typeof value === 'string' ? { domain: value } : value),
);
export type LinkSettings = z.infer<typeof LinkSettings>;
