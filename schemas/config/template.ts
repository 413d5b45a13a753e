// The file that `torpor template build` reads, and the requests that have a host build it.
import { z } from 'zod';
import { ErrorBody } from '../errors.js';
import { MIB } from '../limits.js';
import { PositiveDuration } from '../values/duration.js';
import { DEFAULT_TEMPLATE, Name } from '../values/names.js';
import { Network } from '../values/network.js';
import { Argument, Argv, GuestCommand, Options, OptionsInput } from '../values/options.js';
import { Template } from '../values/views.js';
import { asNumber } from './as-written.js';
import { listOrOne, withEmptyFields, withShortForm, YesOrNo } from './file-fields.js';

export const BUILD_LIMITS = {
  pieceBytes: 512 * 1024,
  filesBytes: 1024 * MIB,
  archiveBytes: 8192 * MIB,
  scriptCharacters: 32 * 1024,
} as const;

const Package = z.string().regex(/^[a-z0-9][a-z0-9+.-]+$/, 'is not the name of a Debian package');

const Base = z
  .strictObject({
    debian: listOrOne(z.array(Package).max(200)).optional().describe('Packages to add to the default image.'),
    image: z
      .string()
      .regex(/^[A-Za-z0-9][\w./:@-]{0,510}$/, 'use a reference such as "docker.io/library/alpine:3"')
      .optional()
      .describe('An OCI image in a registry.'),
    insecure: YesOrNo.optional().describe('The registry has no trusted certificate.'),
    archive: Argument.min(1).optional().describe('An image in a tar file, in OCI or Docker form.'),
  })
  .refine(
    ({ debian, image, archive }) =>
      [debian, image, archive].filter((kind) => kind !== undefined).length === 1,
    'give one of "debian", "image" and "archive"',
  );

/** When a template counts as started. Without `command`, that is when the agent asks for a message or opens its `http` port. */
export const Readiness = z.strictObject({
  command: Argv.optional(),
  timeout: PositiveDuration.optional().describe('The default is "5m".'),
});
export type Readiness = z.infer<typeof Readiness>;

const Script = Argument.max(BUILD_LIMITS.scriptCharacters);
const Setup = z.strictObject({
  script: z
    .union(
      [Script, z.array(Script)],
      'give a script or a list of its lines. In YAML, quote a line that holds ": "',
    )
    .transform((script) => [script].flat().join('\n'))
    .pipe(Script),
  network: Network.optional().describe('The default is "public".'),
  timeout: PositiveDuration.optional().describe('The default is "30m".'),
});

const Fields = z.strictObject({
  name: Name.refine(
    (name) => name !== DEFAULT_TEMPLATE,
    'each host makes "default" itself, so use another name',
  ),
  base: withEmptyFields(Base).optional(),
  files: z
    .record(Argument.min(1), Argument.regex(/^\//, 'must be a path in the guest, starting with "/"'))
    .optional()
    .describe('Maps each local file or folder to its path in the guest.'),
  setup: withShortForm(withEmptyFields(Setup, ['network']), Setup.shape.script, (value) =>
    typeof value === 'string' || Array.isArray(value) ? { script: value } : value,
  ).optional(),
  ready: withEmptyFields(
    Readiness.extend({
      command: GuestCommand.optional().describe('The command is repeated until it exits with 0.'),
    }),
  ).optional(),
  vcpus: asNumber(z.int().min(1).max(32)).optional(),
  diskMib: asNumber(z.int().min(64).max(262_144)).optional(),
  maxMemoryMib: asNumber(z.int().min(128).max(65_536)).optional(),
  cpu: z.string().min(1).max(4096).optional().describe('The CPU baseline, as in "torpor host --cpu".'),
  ...OptionsInput.shape,
  secrets: listOrOne(Options.shape.secrets.unwrap())
    .optional()
    .describe(Options.shape.secrets.description ?? ''),
});
export const TemplateFile = withEmptyFields(Fields, ['network']);
export type TemplateFile = z.infer<typeof TemplateFile>;

export const BUILD_SUBJECT = 'live.template.build';

export const BuildOpen = z.strictObject({ id: Name, template: TemplateFile });
export const BuildOpened = z.object({ ok: z.literal(true), host: z.string() });

/** The requests of an open build. Each is safe to repeat. */
export const BuildRequest = z.discriminatedUnion('op', [
  z.strictObject({
    op: z.literal('write'),
    part: z.enum(['files', 'archive']).describe('A tar file to unpack in "/", or the base image.'),
    offset: z.int().min(0),
    data: z.string().max(Math.ceil(BUILD_LIMITS.pieceBytes / 3) * 4),
  }),
  z
    .strictObject({ op: z.literal('read'), index: z.int().min(0) })
    .describe('The first read starts the build.'),
  z.strictObject({ op: z.literal('cancel') }),
]);
export type BuildRequest = z.infer<typeof BuildRequest>;

export const BuildNews = z.object({ kind: z.enum(['step', 'output']), text: z.string() });
export type BuildNews = z.infer<typeof BuildNews>;

export const BuildResponse = z.object({
  ok: z.literal(true),
  news: z.array(BuildNews).optional(),
  template: Template.optional().describe('The build has ended, and this is the new version.'),
  failure: ErrorBody.optional().describe('The build has ended, and nothing was changed.'),
});
export type BuildResponse = z.infer<typeof BuildResponse>;
