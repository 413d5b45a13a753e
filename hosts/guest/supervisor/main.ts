import { Socket } from 'node:net';
import { z } from 'zod';
import { serveAgentApi } from './api/server.js';
import { setUpCgroups } from './cgroups.js';
import { serveChannel } from './serve-channel.js';
import { makeSupervisor, RUN_FOLDER } from './supervisor.js';

/** From init, which copies it to and from the device. */
const CHANNEL_FD = 3;

// The supervisor's end is the machine's end, and would lose all that the agent did since its last snapshot.
process.on('uncaughtException', (error) => {
  console.error(error);
});

// Or `pkill node`, meant for an agent, would end it too.
process.title = 'supervisor';

// Zod would compile each parser at its first use, in each clone.
z.config({ jitless: true });

setUpCgroups();
const { core, handlers } = makeSupervisor();
void serveAgentApi(core, `${RUN_FOLDER}/api.sock`).then(() => {
  serveChannel(new Socket({ fd: CHANNEL_FD }), handlers);
});
