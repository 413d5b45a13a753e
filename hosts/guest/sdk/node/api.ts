// The library's client of the supervisor's HTTP interface, which is on a Unix socket in the guest. What comes from there
// is not checked against a schema: it is Torpor's own, and a check would slow each wake.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Exchange, type Response, send } from './connection.js';

const RUN_FOLDER = process.env.TORPOR_RUN ?? '/run/torpor';
const SOCKET = join(RUN_FOLDER, 'api.sock');

/**
 * `code` is `cancelled` if the message was cancelled, `effect_unknown` for an effect that cannot be reconciled, or else
 * the supervisor's error code.
 */
export class AgentError extends Error {
  override readonly name = 'AgentError';
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }
}

/** Anything but text or bytes is sent as JSON. */
export type Body = string | Uint8Array | object | number | boolean | null | undefined;

interface CallOptions {
  query?: Record<string, string | undefined>;
  body?: Body;
  /** The id of the message that the call belongs to. */
  id?: string;
}

/** Throws if `rest`, the options that remain after the known ones are taken out, is not empty. */
export function rejectUnknownOptions(method: string, rest: object): void {
  const [name] = Object.keys(rest);
  if (name !== undefined)
    throw new AgentError(
      'invalid_request',
      `${method}() has no option ${JSON.stringify(name)}. Check its spelling.`,
    );
}

export function pathOf(route: string, argument: string): string {
  return `/${route}/${encodeURIComponent(argument)}`;
}

/** Returns a request. It throws if the body cannot be encoded. */
export function requestOf(
  method: string,
  path: string,
  { query, body, id }: CallOptions = {},
  version = '1.1',
): Exchange['request'] {
  const [data = '', contentType] = encode(body);
  let head = `${method} ${path}${query ? queryOf(query) : ''} HTTP/${version}\r\n`;
  if (contentType) head += `Content-Type: ${contentType}\r\n`;
  if (id) head += `Torpor-Id: ${id}\r\n`;
  head += `Content-Length: ${Buffer.byteLength(data)}\r\n\r\n`;
  return typeof data === 'string' ? head + data : Buffer.concat([Buffer.from(head), data]);
}

export function exchange(...exchanges: Exchange[]): void {
  send(SOCKET, exchanges);
}

/** Undefined unless the status is an error's. */
export function refusalIn({ status, body }: Response): AgentError | undefined {
  if (status < 300) return undefined;
  const { code, message } = JSON.parse(body.toString()) as { code: string; message: string };
  return new AgentError(code, message);
}

async function ask(request: Exchange['request'], onStream?: Exchange['onStream']): Promise<Buffer> {
  const response = await new Promise<Response>((resolve, reject) =>
    exchange({ request, resolve, reject, onStream }),
  );
  const refusal = refusalIn(response);
  if (refusal) throw refusal;
  return response.body;
}

export async function call(method: string, path: string, options?: CallOptions): Promise<Buffer> {
  return ask(requestOf(method, path, options));
}

export async function callJson<T>(method: string, path: string, options?: CallOptions): Promise<T> {
  return JSON.parse((await call(method, path, options)).toString()) as T;
}

/** Returns once the stream has begun. It is asked for in HTTP/1.0, where it has no chunks. */
export async function openStream(
  path: string,
  query: Record<string, string>,
  onStream: (bytes: Buffer) => void,
): Promise<void> {
  await ask(requestOf('GET', path, { query }, '1.0'), onStream);
}

function queryOf(query: Record<string, string | undefined>): string {
  const parameters = Object.entries(query).filter((pair): pair is [string, string] => pair[1] !== undefined);
  return `?${new URLSearchParams(parameters).toString()}`;
}

/** Returns the token of this run of the VM. It changes at every restore. */
export function generation(): string {
  return readFileSync(join(RUN_FOLDER, 'generation'), 'utf8');
}

/** Returns a secret's current value. Call this each time that you need the value, as it can change. */
export function secret(name: string): string {
  try {
    return readFileSync(join(RUN_FOLDER, 'secrets', encodeURIComponent(name)), 'utf8');
  } catch {
    throw new AgentError(
      'not_found',
      `This VM has no secret named ${name}. Add it to the VM's "secrets". A template that is being built has none, so read it in a handler or a resume hook.`,
    );
  }
}

function encode(body: Body): [string | Uint8Array | undefined, string | undefined] {
  if (typeof body === 'string') return [body, 'text/plain; charset=utf-8'];
  if (body === undefined || body instanceof Uint8Array) return [body, undefined];
  return [JSON.stringify(body), 'application/json'];
}
