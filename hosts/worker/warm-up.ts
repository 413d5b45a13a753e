// What a template does before it is captured. Whatever a clone would read or compile first is then in the
// memory that all clones share, and is neither redone nor stored with each.
import { TorporError } from '../../schemas/errors.js';
import { DEFAULT_OPTIONS } from '../../schemas/options.js';
import { type Guest, newToken } from './guest.js';

const TURNS = 20;
const STEP_TIMEOUT_MS = 300_000;

const ECHO_AGENT = `
import http.client, json, socket
api = http.client.HTTPConnection("torpor")
api.sock = socket.socket(socket.AF_UNIX)
api.sock.connect("/run/torpor/api.sock")
while True:
    api.request("GET", "/next")
    message = api.getresponse()
    api.request("POST", "/reply/" + message.headers["Torpor-Id"], message.read(), {"Content-Type": "text/plain"})
    api.getresponse().read()
`;

// It leaves its cgroup first, so that these pages do not count against each agent's memory.
const READ_PROGRAMS = `
echo $$ > /sys/fs/cgroup/cgroup.procs
programs="$(command -v node python3 git curl bash)"
cat $programs $(ldd $programs | grep -o '/[^ :]*' | sort -u | grep -v libicudata) > /dev/null
cat /usr/share/nodejs/cjs-module-lexer/*.js /usr/share/nodejs/undici/undici-fetch.js /usr/share/nodejs/acorn*/dist/*.js > /dev/null
python3 -c 'import asyncio, http.client, json, random, subprocess, urllib.request'
`;

export const WARM_UP_RECIPE = [TURNS, ECHO_AGENT, READ_PROGRAMS];

export async function warmUp(guest: Guest): Promise<void> {
  const settings = { env: {}, memoryMib: DEFAULT_OPTIONS.memoryMib };
  await guest.thaw({ ...settings, agent: null });
  await runScript(guest, READ_PROGRAMS);

  const agent = { id: 'warm-up', command: ['python3', '-c', ECHO_AGENT] };
  for (let turn = 1; turn <= TURNS; turn++) {
    await guest.link.freeze();
    await guest.announce({
      vm: '',
      generation: { token: newToken(), counter: turn },
      cancelTurn: true,
      keepExecs: [],
    });
    await guest.thaw({ ...settings, agent });
    const id = `warm-up-${turn}`;
    const message = { key: id, id, attempt: 1, body: btoa(id), timeoutMs: STEP_TIMEOUT_MS };
    const outcome = await guest.link.request('deliver', {
      ...message,
      headers: [['Content-Type', 'text/plain']],
    });
    if (outcome.kind === 'failure') throw warmUpFailed(outcome.message);
  }
}

async function runScript({ link }: Guest, script: string): Promise<void> {
  const spec = {
    command: ['sh', '-ec', script],
    env: {},
    stdin: '',
    live: false,
    timeoutMs: STEP_TIMEOUT_MS,
  };
  const outcome = await link.request('exec', { key: 'warm-up', spec });
  await link.request('execForget', { key: 'warm-up' });
  if (outcome?.exitCode !== 0) throw warmUpFailed(atob(outcome?.stderr ?? ''));
}

function warmUpFailed(reason: string): TorporError {
  return new TorporError('machine_failed', `The default template could not be prepared: ${reason}`);
}
