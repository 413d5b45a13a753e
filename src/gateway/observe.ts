// What each request leaves behind: a line in the access log, a span, and the event `access.denied` if it was refused.
// A URL, a header or a body can hold a secret, so only the route's pattern and the names of its VM and webhook are kept.
import type { FastifyReply, FastifyRequest } from 'fastify';
import type { TorporError } from '../../schemas/errors.js';
import { HEADER } from '../../schemas/values/headers.js';
import { Name, Traceparent } from '../../schemas/values/names.js';
import { type Sender, UNAUTHENTICATED } from '../../schemas/values/sender.js';
import type { Denials } from '../client/gateway-records.js';
import type { Tracing } from '../tracing/tracing.js';

/** Probes ask for it every few seconds. */
const UNOBSERVED_ROUTE = '/healthz';

export type AccessLog = (entry: Record<string, string | number | undefined>) => void;

interface Notes {
  traceparent: string | undefined;
  sender?: Sender;
  vm?: string | undefined;
  hook?: string;
  error?: TorporError;
}

const notes = new WeakMap<FastifyRequest, Notes>();

export function noteSender(request: FastifyRequest, sender: Sender): void {
  note(request, { sender });
}

/** `vm` is for a request that names its VM elsewhere than in its path. */
export function note(request: FastifyRequest, more: Partial<Notes>): void {
  Object.assign(notes.get(request) ?? {}, more);
}

/** The context of the request's span, or the caller's if no spans are exported. */
export function traceparentOf(request: FastifyRequest): string | undefined {
  return notes.get(request)?.traceparent;
}

/** Call it when a request arrives. It records the request when the response ends or the client hangs up. */
export function observe(
  request: FastifyRequest,
  reply: FastifyReply,
  { accessLog, denials, tracing }: { accessLog: AccessLog; denials: Denials; tracing: Tracing },
): void {
  const { method, ip: address } = request;
  const route = request.routeOptions.url?.replace(/:(\w+)/g, '{$1}');
  if (route === UNOBSERVED_ROUTE) return;
  const operation = [method, route].filter(Boolean).join(' ');
  const startMs = performance.now();
  // W3C Trace Context says to ignore a malformed header.
  const parent = Traceparent.safeParse(request.headers.traceparent).data;
  const span = tracing.begin(operation, { parent, kind: 'server' });
  const noted: Notes = { traceparent: span.traceparent, vm: vmIn(request.params) };
  notes.set(request, noted);

  reply.raw.once('close', () => {
    const { sender = UNAUTHENTICATED, vm, hook, error, traceparent } = noted;
    const status = reply.raw.headersSent ? reply.raw.statusCode : undefined;
    const id = reply.getHeader(HEADER.id)?.toString();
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
    denials.report(sender, { vm, operation: refused, error: error.toJSON(), address, traceparent });
  });
}

export function vmIn(fields: unknown): string | undefined {
  return fields instanceof Object && 'vm' in fields ? Name.safeParse(fields.vm).data : undefined;
}
