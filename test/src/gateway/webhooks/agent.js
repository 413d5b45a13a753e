import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { gatewayFor } from '../../../support/gateway.js';
import { deliver, hookOf, SECRET, senders } from './senders.js';

export const HOOKED = [
  'python3',
  '-c',
  `
import hashlib, torpor_agent
seen = []
@torpor_agent.serve
def handle(message):
    if message.data.startswith(b"fail"):
        raise ValueError("told to")
    signal = message.wait("go/7").data if b'"wait"' in message.data[:20] else None
    seen.append(message.id)
    return {"count": len(seen), "sha256": hashlib.sha256(message.data).hexdigest(), "signal": signal, "trace": message.headers.get("traceparent")}`,
];

export function hookedGateway(t, world) {
  const vm = { name: 'user', by: 'user' };
  const routes = [
    { types: 'approval', vm, signal: { key: 'go/{user}', data: { note: 'note' } } },
    { vm, snapshot: 'agent' },
  ];
  return gatewayFor(t, world, { webhooks: { github: hookOf('github', ...routes) } }, { SECRET });
}

/** A body of this size reaches the agent whole, though its VM sleeps on it. Gives the VM. */
export async function assertArrivesWhole(t, world, bytes) {
  const gateway = await hookedGateway(t, world);
  const body = JSON.stringify({ wait: true, user: 7, text: randomBytes(bytes / 2).toString('hex') });
  const [{ vm, id }] = JSON.parse((await deliver(gateway, 'github', senders.github(body))).text).stored;
  await world.client.evict(vm);
  await deliver(gateway, 'github', senders.github({ user: 7, note: 'yes' }, { event: 'approval' }));
  const { sha256, signal } = (await world.client.reply(vm, id)).json();
  assert.deepEqual([sha256, signal], [createHash('sha256').update(body).digest('hex'), { note: 'yes' }]);
  return vm;
}
