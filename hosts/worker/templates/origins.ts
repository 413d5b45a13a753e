// Looks up the template or the named snapshot that a VM starts from.
import { TorporError } from '../../../schemas/errors.js';
import type { Cause } from '../../../schemas/records/cause.js';
import type { TemplateEntry } from '../../../schemas/records/template.js';
import { DEFAULT_TEMPLATE } from '../../../schemas/values/names.js';
import type { Bus } from '../../../src/bus/bus.js';
import { type Origin, originOf } from '../../../src/lifecycle/origin.js';
import { captureLost } from '../../../src/lifecycle/transitions/forks.js';

export interface TemplateOrigin extends Origin {
  ready: TemplateEntry['ready'];
}

/** With no version, the default template is this host's own, as another host's may not run here. */
export async function findTemplate(
  { bus, defaultVersion }: { bus: Pick<Bus, 'templates'>; defaultVersion: number },
  reference: string,
): Promise<TemplateOrigin> {
  const [name = '', wanted = name === DEFAULT_TEMPLATE ? String(defaultVersion) : undefined] =
    reference.split('@');
  const all = (await bus.templates.get(name))?.value.versions ?? [];
  const versions = all.filter(({ deletedBy }) => !deletedBy);
  const found =
    wanted === undefined ? versions.at(-1) : versions.find(({ version }) => String(version) === wanted);
  if (!found) throw unknownTemplate(reference);
  const { version, digest, options, agent = null, ready } = found;
  const template = { name, version, digest };
  return { name, digest, template, options, agent, ready, parent: null, holdsNoSecrets: true };
}

/** Returns the snapshot, which may still be only on the host that took it. */
export async function findSnapshot(bus: Pick<Bus, 'snapshots'>, name: string, cause: Cause): Promise<Origin> {
  const snapshot = (await bus.snapshots.get(name))?.value;
  if (snapshot?.isLost) throw captureLost(name);
  // A delete waits in no VM's lane, so it can overtake an earlier request. Such a request still gets the snapshot.
  const wasDeletedEarlier = snapshot?.deletedBy && snapshot.deletedBy.timeUs < cause.position.timeUs;
  if (!snapshot || snapshot.isEmptied || wasDeletedEarlier) throw unknownSnapshot(name);
  return originOf(snapshot);
}

export function unknownSnapshot(name: string): TorporError {
  const message = `There is no snapshot named ${name}. List them with "torpor snapshot ls".`;
  return new TorporError('not_found', message);
}

export function unknownTemplate(reference: string): TorporError {
  const message = `There is no template ${reference}. List them with "torpor template ls".`;
  return new TorporError('not_found', message);
}
