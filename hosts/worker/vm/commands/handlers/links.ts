import { randomBytes } from 'node:crypto';
import { TorporError } from '../../../../../schemas/errors.js';
import { LIMITS } from '../../../../../schemas/limits.js';
import { positionKey } from '../../../../../schemas/records/position.js';
import { endMs, toTime } from '../../../../../schemas/values/duration.js';
import { hasExpired, TOKEN_PARAMETER, TOKEN_PREFIX } from '../../../../../schemas/values/links.js';
import { LINK_ID_CHARACTERS } from '../../../../../schemas/values/names.js';
import { linkCreated, linkRevoked } from '../../../../../src/lifecycle/transitions/links.js';
import { sha256 } from '../../../../snapshots/format/manifest.js';
import type { ActorServices, BusWith } from '../../actor-services.js';
import type { Tunnels } from '../../tunnels/tunnels.js';
import type { Handler } from './handler.js';

export interface LinkDeps extends Pick<ActorServices, 'record'>, BusWith<'links'> {
  tunnels: Pick<Tunnels, 'endThoseOf'>;
}

const NO_DOMAIN =
  'No gateway serves links. Set "links.domain" in the gateway\'s file, and start or reload the gateway.';

/** Runs `vm.link`, which also forgets the links that have expired. It does not wake the VM. */
export const linkVm: Handler<'vm.link', LinkDeps> = async ({ bus, record }, body, cause) => {
  const { name, vm } = record;
  const origin = await bus.links.readOrigin();
  if (origin === undefined) throw new TorporError('unsupported', NO_DOMAIN);
  const nowMs = Date.now();
  const { links = [] } = vm;
  const kept = links.filter((link) => !hasExpired(link, nowMs));
  if (kept.length >= LIMITS.links) {
    const message = `${name} has ${LIMITS.links} links, which is the limit. Revoke one, or give new links an "expiry".`;
    throw new TorporError('queue_full', message);
  }
  // The id comes from the command, so a run after a crash finds its entry in the index and adds no second one.
  const id = sha256(Buffer.from(`${vm.uid} ${positionKey(cause.position)}`)).slice(0, LINK_ID_CHARACTERS);
  const link = {
    id,
    url: `${origin.replace('://', `://${id}.`)}/`,
    port: body.port,
    public: body.public ?? false,
    createdAt: new Date(nowMs).toISOString(),
    expiresAt: toTime(endMs(nowMs, body.expiry)),
  };
  const token = link.public ? undefined : TOKEN_PREFIX + randomBytes(24).toString('hex');
  await bus.links.add(id, name);
  await bus.links.remove(links.filter((each) => !kept.includes(each)));
  const stored = { ...link, tokenDigest: token && sha256(Buffer.from(token)) };
  const shown = token ? { ...link, url: `${link.url}?${TOKEN_PARAMETER}=${token}`, token } : link;
  await record.commit(linkCreated(vm, [...kept, stored], shown, cause));
};

/** Runs `vm.unlink`. By the time the result is published the link carries nothing, even if a gateway has it cached. */
export const unlinkVm: Handler<'vm.unlink', LinkDeps> = async ({ bus, record, tunnels }, body, cause) => {
  const link = record.vm.links?.find(({ id }) => id === body.link);
  if (!link) {
    const message = `${record.name} has no link ${body.link}. "torpor vm urls ${record.name}" lists them.`;
    throw new TorporError('not_found', message);
  }
  await tunnels.endThoseOf(link.id);
  await bus.links.remove([link]);
  await record.commit(linkRevoked(record.vm, link.id, cause));
};
