// The egress proxy of one VM. It runs in the VM's network namespace, where the firewall sends it the guest's DNS queries
// and the connections that need a check by name. Its arguments are the control socket's path and the user to run as.
import { createServer, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import type { ProxyMessage, ProxySettings } from '../control.js';
import { Listeners } from './listeners.js';
import { Policy } from './policy.js';
import { Refusals } from './refusals.js';
import { resolveName } from './resolver.js';
import { Upstreams } from './upstreams.js';

const [socketPath = '', uid = '0'] = process.argv.slice(2);

let worker: Socket | undefined;
const policy = new Policy(resolveName);
const upstreams = new Upstreams(policy);
const refusals = new Refusals((refused) => tellWorker({ refused }));
const listeners = new Listeners({ policy, upstreams, refusals });

function tellWorker(message: ProxyMessage): boolean {
  if (!worker?.writable) return false;
  worker.write(`${JSON.stringify(message)}\n`);
  return true;
}

async function apply(line: string): Promise<void> {
  let settings: ProxySettings;
  try {
    settings = JSON.parse(line) as ProxySettings;
  } catch {
    // The worker died in the middle of the line. The error would quote the line, with its secrets.
    return;
  }
  policy.replace(settings);
  upstreams.endForbidden();
  await listeners.listenOn(policy.ports);
  tellWorker({ applied: { boundPorts: policy.boundPorts, connections: listeners.connections } });
}

createServer((socket) => {
  worker?.destroy();
  worker = socket;
  createInterface({ input: socket })
    .on('error', () => socket.destroy())
    .on('line', (line) => void apply(line));
  socket.on('error', () => socket.destroy());
}).listen(socketPath);

// The program is loaded and its socket is bound, so it needs no more of root's files.
if (uid !== '0') {
  process.setgroups?.([]);
  process.setgid?.(Number(uid));
  process.setuid?.(Number(uid));
}
