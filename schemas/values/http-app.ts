// The option `http`, which says that a VM's `command` starts an HTTP server.
import { z } from 'zod';
import { asNumber } from '../config/as-written.js';
import { isEmpty } from '../config/file-fields.js';

const PATH_CHARACTERS = 1024;
const PORT_HINT = 'give a port from 1 to 65535';
const FORMS_HINT =
  'give { port: 8000, path: /messages }, the same as "8000/messages", a port alone, or "none"';

const Port = z.int(PORT_HINT).min(1, PORT_HINT).max(65_535, PORT_HINT);

/** It goes into a request line as it is, so it has only printable ASCII. */
const Path = z
  .string()
  .max(PATH_CHARACTERS)
  .regex(/^\/[!-~]*$/, 'must start with "/"')
  .refine(
    (path) => !/^\/\w+:\/\/|#/.test(path),
    'give only a path such as "/messages", with no host and no "#"',
  );

export const HttpApp = z.object({
  port: Port.describe(
    "The port that the app listens on, at the guest's loopback address or at all addresses.",
  ),
  path: Path.optional().describe(
    'Each message is posted to this path. Without it, the app gets no messages.',
  ),
});
export type HttpApp = z.infer<typeof HttpApp>;

export const Http = z.union([HttpApp, z.literal('none')]);
export type Http = z.infer<typeof Http>;

const Written = z.union(
  [
    z.strictObject({ port: asNumber(Port), path: z.string().nullish() }),
    Port,
    z.string().regex(/^\s*(none|:?\d+(\/.*)?)\s*$/, FORMS_HINT),
  ],
  FORMS_HINT,
);

export const HttpInput = Written.transform((given, context): Http => {
  if (typeof given === 'string' && given.trim() === 'none') return 'none';
  const { port, path } = typeof given === 'object' ? given : fromShortForm(String(given));
  const app = HttpApp.safeParse({ port, ...(path && !isEmpty(path) && { path: toRequestPath(path) }) });
  for (const { message, path: field } of app.error?.issues ?? [])
    context.addIssue({ code: 'custom', message, path: field });
  return app.data ?? z.NEVER;
});

/** The app that a VM's options name, if they name one. */
export function httpAppOf({ http }: { http?: Http | undefined }): HttpApp | undefined {
  return http === 'none' ? undefined : http;
}

function fromShortForm(text: string): { port: number; path: string } {
  const [, port, path = ''] = /(\d+)(.*)/s.exec(text.trim()) ?? [];
  return { port: Number(port), path };
}

/** Adds a missing slash, and escapes what a request line cannot hold. Escapes that are there already stay. */
function toRequestPath(path: string): string {
  const escaped = path.trim().replace(/[^!-~]+/g, (text) => encodeURIComponent(Buffer.from(text).toString()));
  return escaped.startsWith('/') ? escaped : `/${escaped}`;
}
