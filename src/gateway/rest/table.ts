import type { Route } from './route.js';
import { BRANCHING } from './routes/branching.js';
import { COMMANDS } from './routes/commands.js';
import { FILES } from './routes/files.js';
import { FLEET } from './routes/fleet.js';
import { MESSAGES } from './routes/messages.js';
import { OUTBOUND } from './routes/outbound.js';
import { RECORDS } from './routes/records.js';
import { SNAPSHOTS } from './routes/snapshots.js';
import { VMS } from './routes/vms.js';

const GROUPS = { VMS, MESSAGES, COMMANDS, FILES, SNAPSHOTS, BRANCHING, RECORDS, OUTBOUND, FLEET };

export const ROUTES: (Route & { tag: string })[] = Object.entries(GROUPS).flatMap(([group, routes]) =>
  routes.map((route) => ({ ...route, tag: group.toLowerCase() })),
);
