// Describes the table of routes as an OpenAPI 3.1 document.
import { z } from 'zod';
import { Components } from '../../../schemas/documents/api-components.js';
import * as api from '../../../schemas/requests/rest.js';
import { HEADER } from '../../../schemas/values/headers.js';
import { Failure } from '../../../schemas/commands/results.js';
import type { Route } from './route.js';

const BYTES = { '*/*': { schema: { type: 'string', format: 'binary' } } };

export function openApi(routes: (Route & { tag: string })[]): Record<string, unknown> {
  const components = new Components(api.NAMED_SCHEMAS);
  const refused = {
    description: 'It failed. "error.code" says how, and "error.message" what to do.',
    content: { 'application/json': { schema: components.refer('Refusal', api.Refusal) } },
  };
  const paths: Record<string, Record<string, unknown>> = {};
  for (const route of routes) {
    const { id, tag, summary, scopes, isFleetWide } = route;
    (paths[route.path] ??= {})[route.method.toLowerCase()] = {
      operationId: id,
      tags: [tag],
      summary,
      description: `Needs a token with "${scopes.join('" and "')}"${isFleetWide ? ', for all VMs' : ''}.`,
      security: [{ token: scopes }],
      parameters: parametersOf(route),
      requestBody: requestOf(route, components),
      responses: {
        [route.status]: responseOf(route, components),
        default: { $ref: '#/components/responses/Refused' },
      },
    };
  }
  return {
    openapi: '3.1.0',
    info: { title: 'Torpor', version: api.API_VERSION, description: 'A microVM for every AI agent.' },
    servers: [{ url: '/' }],
    paths,
    components: {
      schemas: components.write('draft-2020-12'),
      responses: { Refused: refused },
      securitySchemes: { token: { type: 'http', scheme: 'bearer' } },
    },
  };
}

function parametersOf({ path, query, mode, headers }: Route): unknown[] {
  const inPath = Object.entries(api.PathParameters.shape).filter(([name]) => path.includes(`{${name}}`));
  const inHeaders: Record<string, z.ZodType> = {};
  if (mode === 'idempotent')
    inHeaders['Idempotency-Key'] = api.IdempotencyKey.describe(
      'A repeat within seven days gets the first outcome.',
    );
  inHeaders.traceparent = z.string().describe('It is passed on to the guest, the outcome and the events.');
  for (const [name, text] of Object.entries(headers ?? {})) inHeaders[name] = z.string().describe(text);
  const places = { path: z.object(Object.fromEntries(inPath)), query, header: z.object(inHeaders).partial() };
  return Object.entries(places).flatMap(([place, object]) => {
    // The output schema is used, so that a flag is described as a boolean and not as the text that stands for it.
    const { properties = {}, required = [] } = z.toJSONSchema(object, { io: 'output' });
    return Object.entries(properties).map(([name, schema]) => ({
      name,
      in: place,
      required: required.includes(name),
      schema,
      description: typeof schema === 'object' ? schema.description : undefined,
    }));
  });
}

function requestOf({ id, body, maxRawBodyBytes }: Route, components: Components): unknown {
  if (maxRawBodyBytes !== undefined)
    return { description: `Any bytes, at most ${maxRawBodyBytes}.`, content: BYTES };
  if (!body) return undefined;
  const schema = components.refer(`${id}Request`, body);
  return { required: !body.safeParse({}).success, content: { 'application/json': { schema } } };
}

function responseOf({ id, mode, response, sendsBytes, events }: Route, components: Components): unknown {
  const eventSchemas = Object.entries({ ...events, error: Failure }).map(([event, data]) =>
    z.object({ event: z.literal(event), id: z.string().optional(), data }),
  );
  const content = {
    ...(response && { 'application/json': { schema: components.refer(`${id}Response`, response) } }),
    ...(sendsBytes && BYTES),
    ...(events && { 'text/event-stream': { schema: components.refer(`${id}Event`, z.union(eventSchemas)) } }),
  };
  return {
    description: events ? 'Done. The schema of a stream is that of each event, whose data is JSON.' : 'Done.',
    ...(mode === 'idempotent' && {
      headers: { [HEADER.id]: { description: "The request's id.", schema: { type: 'string' } } },
    }),
    ...(Object.keys(content).length > 0 && { content }),
  };
}
