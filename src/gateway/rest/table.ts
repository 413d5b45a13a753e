// Every REST route: those that commands declare, and those that are written by hand in routes/.
import { ALL_COMMANDS } from '../../../schemas/commands/table.js';
import { commandRoute } from './command-route.js';
import type { Route } from './route.js';
import { BRANCHING } from './routes/branching.js';
import { FILES } from './routes/files.js';
import { FLEET } from './routes/fleet.js';
import { LINKS } from './routes/links.js';
import { MESSAGES } from './routes/messages.js';
import { OUTBOUND } from './routes/outbound.js';
import { PROCESSES } from './routes/processes.js';
import { RECORDS } from './routes/records.js';
import { SNAPSHOTS, VMS } from './routes/vms.js';
import { WEBHOOKS } from './routes/webhooks.js';

/** The keys are the sections of the OpenAPI document. */
const HAND_WRITTEN = {
  vms: VMS,
  messages: MESSAGES,
  commands: PROCESSES,
  files: FILES,
  links: LINKS,
  snapshots: SNAPSHOTS,
  branching: BRANCHING,
  records: RECORDS,
  webhooks: WEBHOOKS,
  outbound: OUTBOUND,
  fleet: FLEET,
};

export const ROUTES: (Route & { tag: string })[] = Object.entries(HAND_WRITTEN).flatMap(([tag, routes]) => {
  const derived = ALL_COMMANDS.flatMap((command) =>
    command.rest?.tag === tag ? commandRoute(command, command.rest) : [],
  );
  return [...routes, ...derived].map((route) => ({ ...route, tag }));
});
