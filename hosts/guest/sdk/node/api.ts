// The library's client of the supervisor's HTTP interface, which is on a Unix socket in the guest.
import { readFileSync } from 'node:fs';
import { Agent, type IncomingMessage, request } from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import * as z from 'zod/mini';

const RUN_FOLDER = process.env.TORPOR_RUN ?? '/run/torpor';
const pool = new Agent({ keepAlive: true });
const ErrorBody = z.object({ code: z.string(), message: z.string() });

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

/** Sends a request, and returns the response as soon as its headers have come. An error status throws. */
export async function open(
  method: string,
  path: string,
  { query = {}, body, id }: CallOptions = {},
): Promise<IncomingMessage> {
  const parameters = Object.entries(query).filter((pair): pair is [string, string] => pair[1] !== undefined);
  const [data, contentType] = encode(body);
  const headers = { ...(contentType && { 'Content-Type': contentType }), ...(id && { 'Torpor-Id': id }) };
  const options = {
    socketPath: join(RUN_FOLDER, 'api.sock'),
    agent: pool,
    method,
    headers,
    path: `${path}?${new URLSearchParams(parameters).toString()}`,
  };
  const response = await new Promise<IncomingMessage>((resolve, reject) =>
    request(options, resolve).on('error', reject).end(data),
  );
  if ((response.statusCode ?? 0) < 300) return response;
  const { code, message } = ErrorBody.parse(JSON.parse((await buffer(response)).toString()));
  throw new AgentError(code, message);
}

export async function call(method: string, path: string, options?: CallOptions): Promise<Buffer> {
  return buffer(await open(method, path, options));
}

export async function callJson<T>(
  schema: z.ZodMiniType<T>,
  method: string,
  path: string,
  options?: CallOptions,
): Promise<T> {
  return schema.parse(JSON.parse((await call(method, path, options)).toString()));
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
