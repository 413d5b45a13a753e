// A gateway with webhooks, for the tests that follow an event to its VM.
import { Stream } from '#dist/src/bus/storage/stream.js';
import { torporIn } from '../../../support/cli.js';
import { gatewayFor } from '../../../support/gateway.js';
import { until } from '../../../support/until.js';
import { deliver, hookOf, SECRET, senders } from './senders.js';

let count = 0;

/** Starts a gateway with one webhook, whose name is new, so that the log has only this test's entries under it. */
export async function hookFor(t, world, routes, { provider = 'github', name = `hook-${++count}` } = {}) {
  const fileOf = (list) => ({ webhooks: { [name]: hookOf(provider, ...list) } });
  const gateway = await gatewayFor(t, world, fileOf(routes), { SECRET });
  return {
    name,
    gateway,
    reroute: (...list) => gateway.reloadWith(fileOf(list)),
    /** Gives the status, and the VM and id of what was stored. With an `id`, it waits for the request's entry too. */
    send: async (payload, options = {}) => {
      const { id } = options;
      const logged = async () => (await world.client.webhooks.list({ hook: name, id })).length;
      const before = id && (await logged());
      const { status, text } = await deliver(gateway, name, senders[provider](payload, options));
      if (id) await until(`${id} is logged`, async () => (await logged()) > before);
      return { status, ...(text.startsWith('{') && JSON.parse(text).stored?.[0]) };
    },
    /** The entries, oldest first, once there are this many. */
    entries: (length, filter = {}) =>
      until(`${name} has ${length} entries`, async () => {
        const all = await world.client.webhooks.list({ hook: name, limit: 1000, ...filter });
        return all.length >= length && all.reverse();
      }),
  };
}

/** Waits until the VM has ended the message or signal of this delivery, and gives the delivery. */
export function ended(world, id) {
  return until(`${id} has ended`, async () => {
    const [newest] = await world.client.webhooks.list({ id, limit: 1 });
    return newest?.answer && newest.answer.state !== 'pending' && world.client.webhooks.read(newest.entry);
  });
}

export const cliOf =
  (world) =>
  (...words) =>
    torporIn(world.folder, ['webhook', ...words, '--url', world.url]);

/** The headers of each message in a VM's inbox. */
export async function inboxOf(world, vm) {
  const all = [];
  for await (const { headers } of new Stream(world.bus, 'TORPOR_INBOX').each(`vm.inbox.${vm}`))
    all.push(Object.fromEntries(headers));
  return all;
}
