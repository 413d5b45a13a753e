// Works out the program that a guest starts as its agent.
import { TorporError } from '../../schemas/errors.js';
import { HTTP_BRIDGE } from '../../schemas/guest/tools.js';
import { httpAppOf } from '../../schemas/values/http-app.js';
import type { Options } from '../../schemas/values/options.js';

type AgentOptions = Pick<Options, 'command' | 'http'>;

/** An app that takes messages runs under the bridge, which posts them to it. Returns null if there is no agent. */
export function agentProgram(
  id: string | null | undefined,
  options: AgentOptions,
): { id: string; command: string[] } | null {
  const { command } = options;
  if (!id || !command) return null;
  const app = httpAppOf(options);
  if (app?.path === undefined) return { id, command };
  return { id, command: [HTTP_BRIDGE, String(app.port), app.path, ...command] };
}

/** Refuses an `http` for which nothing would start a server. */
export function assertHttpHasCommand(options: AgentOptions): void {
  const app = httpAppOf(options);
  if (app && !options.command)
    throw new TorporError(
      'invalid_request',
      `"http" names port ${app.port}, but there is no "command". Give the command that starts the server.`,
    );
}

/** Refuses an `http` with a path for a guest of protocol 1, which has no bridge. */
export function assertGuestHasBridge(options: AgentOptions, guestProtocol: number): void {
  if (guestProtocol === 1 && httpAppOf(options)?.path !== undefined)
    throw new TorporError(
      'unsupported',
      'The guest programs of this VM or template are from Torpor 0.1.0, and cannot post messages to an HTTP app. Build the template again, or first run "torpor vm restore NAME --boot".',
    );
}
