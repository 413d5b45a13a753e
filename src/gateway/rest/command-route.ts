import type { CommandDeclaration, PlainRoute } from '../../../schemas/commands/declaration.js';
import { type CommandBody, type CommandSubject, namedBy } from '../../../schemas/commands/table.js';
import { type Route, route, type RouteInput } from './route.js';

/** Makes the REST route that a command declares in schemas/commands/. */
export function commandRoute(
  command: CommandDeclaration,
  { renames, response, ...plain }: PlainRoute,
): Route {
  const { subject, summary, target = 'vm' } = command;
  return route({
    ...plain,
    summary,
    mode: 'idempotent',
    resources: (input) => command.resources(commandFields(input, renames)),
    response: response?.schema,
    async handle(call) {
      const { client, visibility, caller, source, requestOptions } = call;
      const body = {
        ...commandFields(call, renames),
        ...source,
        ...('caller' in command.body.shape && { caller }),
      };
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

/** The fields of the command's body that come from the request: those of its body, and the parameters of its path. */
function commandFields(
  { params, body }: RouteInput,
  renames: PlainRoute['renames'],
): Record<string, unknown> {
  const fields = Object.entries((body ?? {}) as Record<string, unknown>).map(
    ([name, value]) => [renames?.[name] ?? name, value] as const,
  );
  return { ...Object.fromEntries(fields), ...params };
}
