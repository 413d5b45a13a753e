// Turns a route's definition into the code that parses a request, checks access and responds. OpenAPI is made from it too.
import { z } from 'zod';
import type { Endpoint, RouteBase } from '../../../schemas/commands/declaration.js';
import type { Resource, VmSource } from '../../../schemas/commands/resources.js';
import { TorporError } from '../../../schemas/errors.js';
import { API_LIMITS, Wait } from '../../../schemas/requests/rest.js';
import { HEADER } from '../../../schemas/values/headers.js';
import { assertBounded } from '../../../schemas/parsing/json-bounds.js';
import { decodeJson, parse } from '../../../schemas/parsing/parse.js';
import { toRequestId } from '../../client/calls/ids.js';
import type { RequestOptions, VmHandle } from '../../client/index.js';
import { note, vmIn } from '../observe.js';
import { readWhole } from './body.js';
import type { RequestContext } from './request-context.js';
import { type SendEvent, streamEvents } from './sse.js';

type NamesIn<Path> = Path extends `${string}{${infer Name}}${infer Rest}` ? Name | NamesIn<Rest> : never;
type Schemas = Record<string, z.ZodType>;
type Parsed<Shape extends Schemas> = z.output<z.ZodObject<Shape>>;

interface RouteMetadata extends Omit<RouteBase, 'id' | 'endpoint'> {
  summary: string;
  /** `idempotent` takes `Idempotency-Key` and `wait`, `waits` takes only `wait`, and `unrepeatable` refuses the key. */
  mode?: 'idempotent' | 'waits' | 'unrepeatable';
  /** When an `idempotent` request without a key goes through the VM's tunnel. It is then not stored, and has no id. */
  usesTunnel?: 'always' | 'whenStreamed';
  /** The request's body is at most this many raw bytes, which the handler reads itself. */
  maxRawBodyBytes?: number;
  /** The handler sends raw bytes itself. */
  sendsBytes?: true;
  /** Further request headers that the handler reads, each with its description. */
  headers?: Record<string, string>;
}

export interface RouteInput<Path = '', Query = unknown, Body = unknown> {
  params: Record<NamesIn<Path>, string>;
  query: Query;
  body: Body;
}

/** What a handler gets, once access has been checked. */
export interface RouteCall<Path = '', Query = unknown, Body = unknown>
  extends Omit<RequestContext, 'params'>, RouteInput<Path, Query, Body> {
  /** The client's handle for the VM in the path. */
  vm: VmHandle;
  /** The options to pass to the client's call. */
  requestOptions: RequestOptions;
  /** What `authorize` returned for the route's resources. */
  source: VmSource;
}

interface RouteDefinition<Path, Query extends Schemas, Body, Response, Events> extends RouteMetadata {
  query?: Query;
  body?: z.ZodType<Body>;
  /** What the request touches. A route that declares nothing is refused. */
  resources: (input: NoInfer<RouteInput<Path, Parsed<Query>, Body>>) => Resource[];
  response?: z.ZodType<Response> | undefined;
  handle?: (call: RouteCall<Path, Parsed<Query>, Body>) => Promise<NoInfer<Response>>;
  /** The data of each server-sent event, by the event's name. */
  events?: Events & Schemas;
  /** Serves a request that accepts `text/event-stream`, or every request if there is no `handle`. */
  stream?: (call: RouteCall<Path, Parsed<Query>, Body>, send: SendEvent<Events>) => Promise<void>;
}

export interface Route extends Omit<RouteMetadata, 'status'> {
  id: string;
  method: string;
  path: string;
  query: z.ZodObject;
  body?: z.ZodType | undefined;
  response?: z.ZodType | undefined;
  events?: Schemas | undefined;
  status: number;
  resources: (input: never) => Resource[];
  run(context: RequestContext): Promise<void>;
}

/** The resources of a route that touches the record, messages or lifecycle of the VM in its path. */
export const pathVm = ({ params: { vm } }: RouteInput<'{vm}'>): Resource[] => [{ kind: 'vm', vm }];

/** Access for a route that runs a command in the VM in its path or touches its files, and so can read its secrets. */
export const INSIDE_VM = {
  scopes: ['exec'],
  resources: ({ params: { vm } }: RouteInput<'{vm}'>): Resource[] => [{ kind: 'vmContents', vm }],
} as const;

/** The resources of a filtered list, which the query may narrow to one VM. */
export const listing = ({ query }: { query: { vm?: string | undefined } }): Resource[] => [
  { kind: 'listing', vm: query.vm },
];

/** Access for a route that touches what all VMs share. */
export const FLEET_WIDE = { isFleetWide: true, resources: (): Resource[] => [{ kind: 'fleet' }] } as const;
export const ADMIN_ONLY = { ...FLEET_WIDE, scopes: ['admin'] } as const;

/** `operationId` names the route in the OpenAPI document. */
export function route<Path extends Endpoint, Query extends Schemas, Body, Response, Events>(
  operationId: string,
  endpoint: Path,
  definition: RouteDefinition<NoInfer<Path>, Query, Body, Response, Events>,
): Route {
  const { mode, usesTunnel, response, sendsBytes, handle, stream } = definition;
  const [method = '', path = ''] = endpoint.split(' ');
  const takesWait = mode === 'idempotent' || mode === 'waits';
  const querySchema = z.strictObject({ ...definition.query, ...(takesWait && { wait: Wait.optional() }) });
  const status = definition.status ?? ((response ?? sendsBytes ?? definition.events) ? 200 : 204);

  async function run(context: RequestContext): Promise<void> {
    const { request, reply, params, idempotencyKey, signal, traceparent } = context;
    if (idempotencyKey !== undefined && mode === 'unrepeatable')
      throw new TorporError(
        'invalid_request',
        'This request does its work anew each time, whatever its key. Send it without Idempotency-Key.',
      );
    reply.header('Cache-Control', 'no-store');
    const unparsedQuery = { ...(request.query as object) };
    const { wait, ...query } = parse<{ wait?: unknown }>(querySchema, unparsedQuery, 'query');
    const isStreamed = !handle || request.headers.accept?.includes('text/event-stream');
    const isStored =
      idempotencyKey !== undefined || !usesTunnel || (usesTunnel === 'whenStreamed' && !isStreamed);
    const id = mode === 'idempotent' && isStored ? toRequestId(idempotencyKey) : undefined;
    if (id !== undefined) reply.header(HEADER.id, id);
    const body = definition.body && (await readJson(context, definition.body));
    // Each part has just been parsed by the schema that its type comes from.
    const input = { params, query, body } as RouteInput<Path, Parsed<Query>, Body>;
    note(request, { vm: vmIn(params) ?? vmIn(body) ?? vmIn(query) });
    // Access is checked after the JSON body is read, or a slow sender could hold the request until the check is out of date.
    const source = await context.authorize(definition.resources(input));
    const requestOptions = { id, wait: wait as string | undefined, signal, traceparent };
    const call = {
      ...context,
      ...input,
      requestOptions,
      source,
      // A getter, because `client.vm` throws on an invalid name: some paths name no VM, or have "_" for an unreadable one.
      get vm(): VmHandle {
        return context.client.vm(params.vm ?? '', { principal: context.tokenName });
      },
    };

    if (stream && isStreamed) return streamEvents<Events>(context, (send) => stream(call, send));
    const result = await handle?.(call);
    if (!sendsBytes) void reply.code(status).send(response && context.visibility.hideParent(result));
  }
  return { ...definition, id: operationId, method, path, query: querySchema, status, run };
}

async function readJson<Body>(context: RequestContext, schema: z.ZodType<Body>): Promise<Body> {
  const bytes = await readWhole(context, API_LIMITS.jsonBytes);
  assertBounded(bytes, 'body');
  return parse(schema, bytes.length > 0 ? decodeJson(bytes, 'body') : {}, 'body');
}
