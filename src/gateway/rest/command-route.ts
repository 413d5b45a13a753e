import type { CommandDeclaration, PlainRoute } from '../../../schemas/commands/declaration.js';
import { type CommandBody, type CommandSubject, namedBy } from '../../../schemas/commands/table.js';
import { type Route, route, type RouteInput } from './route.js';

/** Makes the REST route that a command declares in schemas/commands/. */
export function commandRoute(
  command: CommandDeclaration,
  { renames, response, ...plain }: PlainRoute,
): Route {
  const { subject, summary, target = 'vm' } = command;
  const fieldsOf = ({
    params,
    body = {},
  }: RouteInput<'', unknown, object | undefined>): Record<string, unknown> => ({
    ...Object.fromEntries(Object.entries(body).map(([name, value]) => [renames?.[name] ?? name, value])),
    ...params,
  });
  return route({
    ...plain,
    summary,
    mode: 'idempotent',
    resources: (input) => command.resources(fieldsOf(input)),
    response: response?.schema,
    async handle(call) {
      const { client, visibility, caller, source, requestOptions } = call;
      const body = { ...fieldsOf(call), ...source, ...('caller' in command.body.shape && { caller }) };
      // Results are stored by name and id. A snapshot can have the name of someone else's VM, and this request must
      // not be mistaken for one to that VM.
      const isOwnName = visibility.showsName(namedBy(subject, body));
      const id = isOwnName ? requestOptions.id : `${target} ${requestOptions.id ?? ''}`;
      // The client parses the body with the command's schema.
      const result = await client.call(subject as CommandSubject, body as CommandBody<CommandSubject>, {
        ...requestOptions,
        id,
      });
      return response?.from(result, body);
    },
  });
}
