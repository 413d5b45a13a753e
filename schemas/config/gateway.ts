// The gateway's configuration file.
import { z } from 'zod';
import { asNumber } from './as-written.js';
import { PositiveDuration } from '../values/duration.js';
import { listOrOne, withEmptyFields, withShortForm, YesOrNo } from './file-fields.js';
import { LinkSettings } from './links.js';
import { RouteOptions } from './route-options.js';
import { Name, TemplateReference } from '../values/names.js';
import { NamePattern } from '../values/patterns.js';

const oneOrMore = <T extends z.ZodType>(item: T): z.ZodType<z.output<T>[]> => listOrOne(z.array(item).min(1));

/** Says where a secret is kept. Its value is never written in the file itself. */
const Secret = z
  .strictObject(
    { env: z.string().min(1).optional(), file: z.string().min(1).optional() },
    {
      error: (issue) =>
        issue.code === 'invalid_type' ? 'write it as { env: NAME } or { file: PATH }' : undefined,
    },
  )
  .refine(({ env, file }) => (env === undefined) !== (file === undefined), 'give either "env" or "file"');
export type Secret = z.infer<typeof Secret>;

/** One or more names, in which `*` stands for any characters. */
export const NamePatterns = oneOrMore(NamePattern);

/**
 * What a token may do: `read` status, logs and events, `send` messages and signals, `exec` commands and file calls,
 * or `manage` VMs and snapshots. `admin` allows everything.
 */
export const Scope = z.enum(['read', 'send', 'exec', 'manage', 'admin']);
export type Scope = z.infer<typeof Scope>;

const Token = z.strictObject({
  secret: Secret,
  scopes: oneOrMore(Scope),
  vms: NamePatterns.optional(),
  secrets: NamePatterns.optional().describe(
    "The hosts' secrets that it may use and read. The default is none.",
  ),
});

const Path = z.string().regex(/^[^.]+(\.[^.]+)*$/, 'use a path in the payload, such as "sender.id"');
const Scalar = z.union([z.string(), z.number(), z.boolean()], 'give text, a number, true or false');
const Conditions = z.record(Path, oneOrMore(Scalar));

/** A route's VM: `name` itself, one VM for each value at the payload paths `by`, or one of `pool` VMs, by a hash. */
const FullVmTarget = z
  .strictObject({
    name: Name,
    by: oneOrMore(Path).optional(),
    pool: asNumber(z.int().min(1).max(100_000)).optional(),
  })
  .refine(({ name, by, pool }) => (by ?? pool) === undefined || name.length <= 20, {
    path: ['name'],
    error: 'with "by" or "pool" it is a prefix, of at most 20 characters',
  });
const Target = withShortForm(withEmptyFields(FullVmTarget, ['by']), Name, (value) =>
  typeof value === 'string' ? { name: value } : value,
);
export type Target = z.infer<typeof Target>;

const RouteSignal = z.strictObject({ key: z.string().min(1), data: z.record(z.string(), Path).optional() });
const Route = z
  .strictObject({
    name: z.string().max(64).optional().describe('What the log of deliveries calls the route.'),
    types: oneOrMore(z.string().min(1)).optional(),
    where: Conditions.optional(),
    unless: Conditions.optional(),
    vm: Target.optional(),
    ignore: YesOrNo.optional(),
    template: TemplateReference.optional(),
    snapshot: Name.optional(),
    options: RouteOptions.optional().describe(
      'The options of a VM that the route creates. A label can hold paths in the payload, such as "{sender.id}".',
    ),
    create: YesOrNo.optional().describe('With false, an event for a VM that does not exist is dropped.'),
    deleteAfterReply: YesOrNo.optional().describe('Deletes the VM once it has answered the event.'),
    signal: withEmptyFields(RouteSignal).optional(),
  })
  .refine(({ vm, ignore }) => (vm === undefined) === (ignore === true), 'give either "vm" or "ignore: true"')
  .refine(
    ({ template, snapshot, signal }) => [template, snapshot, signal].filter(Boolean).length < 2,
    'give only one of "template", "snapshot" and "signal"',
  )
  .refine(
    ({ vm, template, snapshot, signal, create }) =>
      !vm?.by || vm.pool !== undefined || create === false || (template ?? snapshot ?? signal) !== undefined,
    {
      path: ['vm'],
      error:
        'a VM for each id is created on first contact, so give the route a "template" or a "snapshot", or else "create: false"',
    },
  )
  .refine(
    ({ create, template, snapshot }) => (create ?? !!(template ?? snapshot)) === !!(template ?? snapshot),
    {
      path: ['create'],
      error:
        'a route creates VMs if it has a "template" or a "snapshot", so give one with true, and neither with false',
    },
  )
  .refine(({ options, template, snapshot }) => !options || (template ?? snapshot) !== undefined, {
    path: ['options'],
    error: 'they are for the VMs that this route creates, so give it a "template" or a "snapshot"',
  })
  .refine(({ deleteAfterReply, vm, signal }) => !deleteAfterReply || (vm !== undefined && !signal), {
    path: ['deleteAfterReply'],
    error: 'only a message has a reply, so give the route a "vm" and no "signal"',
  });
export type Route = z.infer<typeof Route>;

export const Provider = z.enum(['github', 'slack', 'stripe', 'standard', 'cloudevents']);
export type Provider = z.infer<typeof Provider>;

const Webhook = z.strictObject({
  provider: Provider,
  secret: oneOrMore(Secret),
  routes: z.array(withEmptyFields(Route, ['types', 'where', 'unless'])).min(1),
});

const EventPattern = z
  .string()
  .regex(/^(torpor\.)?(\*|([a-z]+|\*)\.([a-z]+|\*))$/, 'use a type such as "vm.failed", "exec.*" or "*"');

const Outbound = z
  .strictObject({
    url: z
      .url({ protocol: /^https?$/, error: 'use an http or https URL' })
      .refine((url) => !/^\w+:\/\/[^/]*@/.test(url), 'must not hold a password'),
    secret: oneOrMore(Secret),
    events: oneOrMore(EventPattern).optional(),
    replies: YesOrNo.optional(),
    outbox: YesOrNo.optional(),
    vms: NamePatterns.optional(),
    contentType: z
      .enum(['application/cloudevents+json', 'application/json'])
      .default('application/cloudevents+json'),
    retryFor: PositiveDuration.default('3d'),
  })
  .refine(
    ({ events, replies, outbox }) => Boolean(events ?? (replies || outbox)),
    'choose "events", "replies" or "outbox"',
  );

export const Listen = z.coerce
  .string()
  .regex(/^((\[[\da-f:.]+\]|[\w.-]+):)?\d{1,5}$/i, 'use a port, or an address such as 127.0.0.1:8787');

const Tls = z.strictObject({
  cert: z.string().min(1).describe('A PEM file with the certificate, and then its chain.'),
  key: z.string().min(1).optional().describe('A PEM file with its key. The default is the same file.'),
});

export const GatewayFile = withEmptyFields(
  z.strictObject({
    listen: Listen.optional(),
    tls: withEmptyFields(Tls).optional(),
    links: LinkSettings.optional(),
    tokens: z.record(Name, withEmptyFields(Token, ['vms'])).default({}),
    webhooks: z.record(Name, withEmptyFields(Webhook)).default({}),
    outbound: z.record(Name.max(40), withEmptyFields(Outbound, ['vms'])).default({}),
  }),
);
export type GatewayFile = z.infer<typeof GatewayFile>;
