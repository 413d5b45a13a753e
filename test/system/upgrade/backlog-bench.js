// Measures how fast one VM works off a backlog, under this Torpor and then under the release. Each runs as its own
// `torpor up`, with its own client, guest and library, and with default options. Both use the same nats-server.
//   --messages N   the size of the backlog
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { parseArgs } from 'node:util';
import { z } from 'zod';
import { LIBRARY_AGENTS } from '#dist/hosts/tools/bench/agents.js';
import { provideNatsServer } from '#dist/hosts/tools/local/nats-program.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { buildRelease } from './release.js';
import { startUp } from './up.js';

const LEAST_RATIO = 5;
const WAIT = { wait: '1h' };

const given = parseArgs({ options: { messages: { type: 'string' } } }).values;
const messages = z.coerce.number().int().min(1).default(5000).parse(given.messages);

/** The time runs from the first publish to the last reply. The messages are published without waiting for any reply. */
async function messagesPerSecond(root) {
  const home = await makeFolder();
  const up = startUp(join(root, 'dist/src/cli/main.js'), home, {
    env: { NATS_SERVER_BIN: await provideNatsServer() },
  });
  try {
    const { connect } = await import(pathToFileURL(join(root, 'dist/src/client/index.js')).href);
    const client = await connect({ url: await up.url() });
    await client.create('busy', { command: LIBRARY_AGENTS.node, ...WAIT });
    await client.send('busy', 'first', WAIT);
    const startMs = performance.now();
    let id;
    for (let count = 0; count < messages; count++) id = await client.post('busy', 'ping');
    const reply = (await client.reply('busy', id, WAIT)).text();
    const seconds = (performance.now() - startMs) / 1000;
    await client.close();
    if (!reply.includes(` message ${messages + 1} `))
      throw new Error(`The last reply has a wrong count: ${reply}`);
    return messages / seconds;
  } finally {
    await up.stop('SIGTERM');
    await removeFolder(home);
  }
}

const release = await buildRelease();
const now = await messagesPerSecond(fileURLToPath(new URL('../../..', import.meta.url)));
console.log(`This Torpor: ${now.toFixed(1)} messages a second`);
const before = await messagesPerSecond(release);
console.log(`The release: ${before.toFixed(1)} messages a second`);
const ratio = now / before;
console.log(
  `Ratio: ${ratio.toFixed(2)}, with a target of at least ${LEAST_RATIO}: ${ratio >= LEAST_RATIO ? 'met' : 'MISSED'}`,
);
