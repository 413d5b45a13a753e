// Exercises a template's guest before it is captured. Whatever a new VM would first read or compile is then in the
// memory that all the template's VMs share, so no VM has to redo it or store it.
import { TorporError } from '../../../schemas/errors.js';
import { BUSYBOX } from '../../../schemas/guest/tools.js';
import { DEFAULT_OPTIONS } from '../../../schemas/values/options.js';
import { type Guest, newToken, NO_VM } from '../machines/guest.js';
import { runIn } from './preparing.js';

const TURNS = 20;
const STEP_TIMEOUT_MS = 300_000;

const ECHO_AGENTS = {
  debian: ['python3', '-c', 'import torpor_agent; torpor_agent.serve(lambda message: message.text())'],
  other: ['torpor-each', BUSYBOX, 'cat'],
};

// The script leaves its cgroup first, so that these pages do not count against each agent's memory.
const READ_PROGRAMS = `
echo $$ > /sys/fs/cgroup/cgroup.procs
programs="$(command -v node python3 git curl bash)"
cat $programs $(ldd $programs | grep -o '/[^ :]*' | sort -u | grep -v libicudata) > /dev/null
cat /usr/share/nodejs/cjs-module-lexer/*.js /usr/share/nodejs/undici/undici-fetch.js /usr/share/nodejs/acorn*/dist/*.js > /dev/null
cat /node_modules/torpor/* /run/system/torpor/random.so /run/system/torpor/startup/preload.cjs > /dev/null
node -e 'require("torpor/agent"); console.log(new TextDecoder().decode(Buffer.alloc(1)))' > /dev/null
python3 -c 'import torpor_agent, asyncio, http.client, json, random, subprocess, urllib.request'
`;

/** Part of the default template's cache key, so that a change to the warm-up builds a new template. */
export const WARM_UP_RECIPE = [TURNS, ECHO_AGENTS, READ_PROGRAMS];

/** Runs an echo agent through several wakes and messages, and leaves no agent running. */
export async function warmUp(guest: Guest, image: keyof typeof ECHO_AGENTS): Promise<void> {
  const settings = { env: {}, memoryMib: DEFAULT_OPTIONS.memoryMib };
  await guest.thaw({ ...settings, agent: null });
  const command = ['sh', '-ec', READ_PROGRAMS];
  if (image === 'debian') await runIn(guest, { what: 'The warm-up', command, timeoutMs: STEP_TIMEOUT_MS });

  const agent = { id: 'warm-up', command: ECHO_AGENTS[image] };
  for (let turn = 1; turn <= TURNS; turn++) {
    await guest.link.suspend('idle');
    await guest.link.freeze();
    const generation = { token: newToken(), counter: turn };
    await guest.announce({ ...NO_VM, generation, reason: 'wake' });
    await guest.thaw({ ...settings, agent });
    const id = `warm-up-${turn}`;
    const message = { key: id, id, attempt: 1, body: btoa(id), timeoutMs: STEP_TIMEOUT_MS };
    const outcome = await guest.deliver({ ...message, headers: [['Content-Type', 'text/plain']] });
    if (outcome.kind === 'failure')
      throw new TorporError('build_failed', `The warm-up failed: ${outcome.message}`);
    guest.link.settle(id);
  }
  await guest.thaw({ ...settings, agent: null });
  await guest.announcePreparation();
}
