// One row of the table. The same row checks a request, answers it, and describes it in OpenAPI.
import { z } from 'zod';
import { API_LIMITS, Wait } from '../../../schemas/requests/rest.js';
import type { Scope } from '../../../schemas/config/gateway.js';
import { HEADER } from '../../../schemas/values/headers.js';
import { assertBounded } from '../../../schemas/parsing/json-bounds.js';
import { decodeJson, parse } from '../../../schemas/parsing/parse.js';
import { toRequestId } from '../../client/calls/ids.js';
import type { RequestOptions } from '../../client/index.js';
import { readWhole } from './body.js';
import type { Admitted } from './call.js';
import { type Send, streamEvents } from './sse.js';

type NamesIn<Path> = Path extends `${string}{${infer Name}}${infer Rest}` ? Name | NamesIn<Rest> : never;
type Schemas = Record<string, z.ZodType>;

interface Facts {
  /** OpenAPI's `operationId`. */
  id: string;
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  summary: string;
  /** A token needs all of them. */
  scopes: [Scope, ...Scope[]];
  /** No token that is limited to some VMs may use it. */
  isFleetWide?: true;
  /** `stored` takes `Idempotency-Key` and `wait`, `waits` only the second, and `once` refuses the first. */
  kind?: 'stored' | 'waits' | 'once';
  /** The body is bytes, at most this many, which the handler reads. */
  takesBytes?: number;
  /** The handler sends bytes itself. */
  givesBytes?: true;
  /** The default is 200, or 204 if it gives nothing. */
  status?: 201 | 202;
  /** More request headers that it reads, each with its meaning. */
  headers?: Record<string, string>;
}

export interface Call<Path = '', Query = unknown, Body = unknown> extends Omit<Admitted, 'params'> {
  params: Record<NamesIn<Path>, string>;
  query: Query;
  body: Body;
  asked: RequestOptions;
}

interface Row<
  Path,
  Query extends Schemas,
  Body,
  Gives extends z.ZodType,
  Events extends Schemas,
> extends Facts {
  path: Path;
  query?: Query;
  body?: z.ZodType<Body>;
  gives?: Gives;
  handle?: (call: Call<Path, z.output<z.ZodObject<Query>>, Body>) => Promise<NoInfer<z.output<Gives>>>;
  /** The data of each server-sent event, by its name. */
  events?: Events;
  /** Serves a request that accepts `text/event-stream`, or every one if there is no `handle`. */
  stream?: (
    call: Call<Path, z.output<z.ZodObject<Query>>, Body>,
    send: Send<{ [Name in keyof Events]: z.output<Events[Name]> }>,
  ) => Promise<void>;
}

export interface Route extends Facts {
  path: string;
  query: z.ZodObject;
  body?: z.ZodType | undefined;
  gives?: z.ZodType | undefined;
  events?: Schemas | undefined;
  /** Of a success. */
  code: number;
  run(admitted: Admitted): Promise<void>;
}

export function route<
  Path extends string,
  Query extends Schemas,
  Body,
  Gives extends z.ZodType,
  Events extends Schemas,
>({ handle, stream, ...row }: Row<Path, Query, Body, Gives, Events>): Route {
  const waits = row.kind === 'stored' || row.kind === 'waits';
  const queried = z.strictObject({ ...row.query, ...(waits && { wait: Wait.optional() }) });
  const code = row.status ?? ((row.gives ?? row.givesBytes ?? row.events) ? 200 : 204);

  async function run(admitted: Admitted): Promise<void> {
    const { request, reply, key, signal, traceparent } = admitted;
    const { wait, ...query } = parse<{ wait?: unknown }>(queried, { ...(request.query as object) }, 'query');
    const id = row.kind === 'stored' ? toRequestId(key) : undefined;
    if (id !== undefined) reply.header(HEADER.id, id);
    const bytes = row.body && (await readWhole(admitted, API_LIMITS.jsonBytes));
    if (bytes) assertBounded(bytes, 'body');
    const body = row.body && parse(row.body, bytes?.length ? decodeJson(bytes, 'body') : {}, 'body');
    // Whoever runs a command in a VM, or touches its files, can read its secrets. This comes after the body, so that
    // a slow sender cannot choose how old the check is.
    const { vm } = admitted.params;
    if (vm !== undefined && row.scopes.includes('exec')) await admitted.secrets.assertVm(vm);
    const asked = { id, wait, signal, traceparent };
    // Each part has just been checked by the schema that its type comes from.
    const call = { ...admitted, query, body, asked } as Call<Path, z.output<z.ZodObject<Query>>, Body>;

    if (stream && (!handle || request.headers.accept?.includes('text/event-stream')))
      return streamEvents(admitted, (send: Send<{ [Name in keyof Events]: z.output<Events[Name]> }>) =>
        stream(call, send),
      );
    const given = await handle?.(call);
    if (!row.givesBytes) void reply.code(code).send(row.gives && admitted.reach.hideParent(given));
  }
  return { ...row, query: queried, code, run };
}
