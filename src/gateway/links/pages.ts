// What a visitor gets when the gateway answers in the guest's place: a page for a browser, and JSON for a program.
// A visitor may be anyone, so a page has a host's error code but never its message, which can name paths and hosts.
import { type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import type { ErrorCode, TorporError } from '../../../schemas/errors.js';
import { closeAfterLinger, headersForStatus, HttpError, statusOf } from '../errors.js';

const STYLE =
  'html{color-scheme:light dark}body{font:1.05rem/1.5 system-ui,sans-serif;max-width:34rem;margin:18vh auto;padding:0 1.25rem}' +
  'h1{font-size:1.5rem;line-height:1.25}small{opacity:.7}';

const TITLES: Record<string, string> = {
  unauthenticated: 'This link is private',
  forbidden: 'This request is not allowed',
  queue_full: 'The VM is busy',
};

export class VisitError extends HttpError {
  constructor(
    status: number,
    code: ErrorCode,
    readonly title: string,
    readonly detail: string,
    cause?: unknown,
  ) {
    super(status, code, `${title}. ${detail}`);
    this.cause = cause;
  }
}

export function noSuchLink(): VisitError {
  const detail = 'It may have been revoked, or its VM deleted. Ask for a new one.';
  return new VisitError(404, 'not_found', 'There is no such link', detail);
}

export function nothingListens(port: number): VisitError {
  const detail = 'The VM is awake, but no server answers there. Start the server, and reload this page.';
  return new VisitError(502, 'target_failed', `Nothing listens on port ${port}`, detail);
}

export function brokenAnswer(port: number): VisitError {
  const detail = `The server on port ${port} closed the connection, or sent something other than HTTP. Check its log.`;
  return new VisitError(502, 'target_failed', 'The server gave no answer', detail);
}

export function cannotConnect(cause: TorporError): VisitError {
  if (cause.code === 'queue_full')
    return new VisitError(429, 'queue_full', 'The VM is busy', 'Try again in a moment.', cause);
  const detail =
    'Try again in a moment. Its operator finds the reason in the gateway\'s log, or with "torpor vm show".';
  return new VisitError(
    503,
    cause.retryable ? (cause.code as ErrorCode) : 'machine_failed',
    'The VM cannot wake',
    detail,
    cause,
  );
}

export function connectionLost(cause: TorporError): VisitError {
  const detail = 'The request may or may not have had its effect. Check before you repeat it.';
  return new VisitError(502, 'interrupted', 'The connection to the VM was lost', detail, cause);
}

export function sendPage(request: IncomingMessage, response: ServerResponse, error: TorporError): void {
  const status = statusOf(error);
  const isForBrowser = request.headers.accept?.includes('text/html');
  const body = isForBrowser ? pageOf(error) : JSON.stringify({ ok: false, error: error.toJSON() });
  if (!request.complete) closeAfterLinger(request, response);
  // If the guest's response could not be passed on, Node has kept its status text. Giving our own replaces that.
  response.writeHead(status, STATUS_CODES[status], {
    'Content-Type': isForBrowser ? 'text/html; charset=utf-8' : 'application/json',
    'Content-Length': Buffer.byteLength(body),
    'Content-Security-Policy': "default-src 'none'; style-src 'unsafe-inline'",
    'Cache-Control': 'no-store',
    'Torpor-Error': error.code,
    ...headersForStatus(status),
  });
  response.end(body);
}

function pageOf(error: TorporError): string {
  const parts =
    error instanceof VisitError
      ? [error.title, error.detail]
      : [TITLES[error.code] ?? 'The request failed', error.message];
  const [title, detail, code] = [...parts, error.code].map((text) =>
    text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`),
  );
  return `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<style>${STYLE}</style>
<h1>${title}</h1>
<p>${detail}</p>
<small>Torpor: ${code}</small>
</html>
`;
}
