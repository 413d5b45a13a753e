import { Socket } from 'node:net';
import { serveAgentApi } from './agent-api.js';
import { setUpCgroups } from './cgroups.js';
import { serveChannel } from './serve-channel.js';
import { makeSupervisor } from './supervisor.js';

/** From init, which copies it to and from the device. */
const CHANNEL_FD = 3;

// The supervisor's end is the machine's end, and would lose all that the agent did since its last snapshot.
process.on('uncaughtException', (error) => {
  console.error(error);
});

// Or `pkill node`, meant for an agent, would end it too.
process.title = 'supervisor';

setUpCgroups();
const { turns, handlers } = makeSupervisor();
void serveAgentApi(turns).then(() => {
  serveChannel(new Socket({ fd: CHANNEL_FD }), handlers);
});
