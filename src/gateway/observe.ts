// What each request leaves behind: a line in the access log, a span, and the event `access.denied` if it was refused.
// A URL, a header or a body can hold a secret, so only the route's pattern and the names of its VM and webhook are kept.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import type { TorporError } from '../../schemas/errors.js';
import { HEADER } from '../../schemas/values/headers.js';
import { Name, Traceparent } from '../../schemas/values/names.js';
import { type Sender, UNAUTHENTICATED } from '../../schemas/values/sender.js';
import type { Denials } from '../client/gateway-records.js';
import type { Tracing } from '../tracing/tracing.js';
import type { Config } from './config.js';

/** Probes ask for it every few seconds. */
const UNOBSERVED_ROUTE = '/healthz';
/** A shorter secret could be part of a name by chance. */
const MIN_SECRET_CHARACTERS = 8;

export type AccessLog = (entry: Record<string, string | number | undefined>) => void;

export interface Notes {
  traceparent: string | undefined;
  sender?: Sender;
  vm?: string | undefined;
  hook?: string;
  error?: TorporError;
}

interface Exchange {
  request: IncomingMessage;
  response: ServerResponse;
  route: string | undefined;
  /** Gives the id under which the request was stored. */
  readId?: () => string | undefined;
}

export interface Observers {
  accessLog: AccessLog;
  denials: Denials;
  tracing: Tracing;
  config: Pick<Config, 'tokens' | 'webhooks'>;
}

const NamesVm = z.object({ vm: Name });
const notes = new WeakMap<FastifyRequest, Notes>();

/** Adds what a handler has learned about the request, such as its sender, or a VM that is not in its path. */
export function note(request: FastifyRequest, more: Partial<Notes>): void {
  Object.assign(notes.get(request) ?? {}, more);
}

/** The context of the request's span, or the caller's if no spans are exported. */
export function traceparentOf(request: FastifyRequest): string | undefined {
  return notes.get(request)?.traceparent;
}

/** `observeExchange` for a request to the API. */
export function observe(request: FastifyRequest, reply: FastifyReply, observers: Observers): void {
  const route = request.routeOptions.url?.replace(/:(\w+)/g, '{$1}');
  if (route === UNOBSERVED_ROUTE) return;
  const readId = (): string | undefined => reply.getHeader(HEADER.id)?.toString();
  const noted = observeExchange({ request: request.raw, response: reply.raw, route, readId }, observers);
  notes.set(request, Object.assign(noted, { vm: vmIn(request.params) }));
}

/**
 * Call it when a request arrives. It records the request when the response ends or the client hangs up, with what has
 * been added to its result by then.
 */
export function observeExchange(
  { request, response, route, readId }: Exchange,
  { accessLog, denials, tracing, config }: Observers,
): Notes {
  const [{ method }, address] = [request, request.socket.remoteAddress];
  const operation = [method, route].filter(Boolean).join(' ');
  const startMs = performance.now();
  // W3C Trace Context says to ignore a malformed header.
  const parent = Traceparent.safeParse(request.headers.traceparent).data;
  const span = tracing.begin(operation, { parent, kind: 'server' });
  const noted: Notes = { traceparent: span.traceparent };

  response.once('close', () => {
    const { sender = UNAUTHENTICATED, error } = noted;
    const secrets = secretsIn(config);
    const [vm, hook, traceparent, id] = [noted.vm, noted.hook, noted.traceparent, readId?.()].map((text) =>
      text !== undefined && redact(text, secrets) === text ? text : undefined,
    );
    const status = response.headersSent ? response.statusCode : undefined;
    const [authtype, authid] = [sender.type, sender.id];
    const durationMs = Math.round(performance.now() - startMs);
    const traceId = traceparent?.split('-')[1];
    accessLog({
      method,
      route,
      vm,
      hook,
      status,
      error: error?.code,
      durationMs,
      authtype,
      authid,
      address,
      id,
      traceId,
    });
    span.end({
      // The conventions for HTTP count only a server's own failures as errors of its span.
      error: status !== undefined && status >= 400 && status < 500 ? undefined : error?.code,
      attributes: {
        'http.request.method': method,
        'http.route': route,
        'http.response.status_code': status,
        'torpor.vm': vm,
        'torpor.webhook': hook,
      },
    });
    if (error?.code !== 'forbidden' && error?.code !== 'unauthenticated') return;
    const refused = hook === undefined ? operation : `${method} /hooks/${hook}`;
    const body = { ...error.toJSON(), message: redact(error.message, secrets) };
    denials.report(sender, { vm, operation: refused, error: body, address, traceparent });
  });
  return noted;
}

function secretsIn({ tokens, webhooks }: Observers['config']): string[] {
  const all = [...tokens.map(({ secret }) => secret), ...webhooks.flatMap(({ secrets }) => secrets)];
  return all.filter(({ length }) => length >= MIN_SECRET_CHARACTERS);
}

/** A caller can put a secret where a name belongs, as when two arguments of a script are swapped. */
function redact(text: string, secrets: string[]): string {
  return secrets.reduce((rest, secret) => rest.replaceAll(secret, '[redacted]'), text);
}

export function vmIn(fields: unknown): string | undefined {
  return NamesVm.safeParse(fields).data?.vm;
}
