import type { CommandDeclaration, PlainRoute } from '../../../schemas/commands/declaration.js';
import { type CommandBody, type CommandSubject, targetNameOf } from '../../../schemas/commands/table.js';
import { type Route, route, type RouteInput } from './route.js';

/** Makes the REST route that a command declares in schemas/commands/. */
export function commandRoute(command: CommandDeclaration, rest: PlainRoute): Route {
  const { id: operationId, endpoint, renames, response, ...plain } = rest;
  const { subject, summary, target = 'vm' } = command;

  /** The fields of the command's body that come from the request: those of its body, and the parameters of its path. */
  function commandFields({ params, body = {} }: RouteInput): Record<string, unknown> {
    const fields = Object.entries(body as Record<string, unknown>);
    const renamed = fields.map(([name, value]) => [renames?.[name] ?? name, value] as const);
    return { ...Object.fromEntries(renamed), ...params };
  }

  return route(operationId, endpoint, {
    ...plain,
    summary,
    mode: 'idempotent',
    resources: (input) => command.resources(commandFields(input)),
    response: response?.schema,
    async handle(call) {
      const { client, visibility, caller, source, requestOptions } = call;
      const body = { ...commandFields(call), ...source, ...('caller' in command.body.shape && { caller }) };
      // Results are stored by the target's name and the request's id. A snapshot can have the name of someone else's VM,
      // so the id then gets a prefix, or this request could be mistaken for a request to that VM.
      const isAllowedVmName = visibility.showsName(targetNameOf(subject, body));
      const id = isAllowedVmName ? requestOptions.id : `${target} ${requestOptions.id ?? ''}`;
      // The client parses the body with the command's schema.
      const unparsed = body as CommandBody<CommandSubject>;
      const result = await client.call(subject as CommandSubject, unparsed, { ...requestOptions, id });
      return response?.from(result, body);
    },
  });
}
