import type { CloudEvent } from './events.js';

const OTHER_SUBJECT = /^(torpor\.)?(host\.|template\.|snapshot\.delete)/;

/** False if the event's subject is a host, a template or a snapshot, which may have the same name as a VM. */
export function isAboutVm({ type, data }: CloudEvent): boolean {
  return !OTHER_SUBJECT.test(type === 'torpor.command.rejected' ? String(data.command) : type);
}
