// How links enter and leave a VM's record.
import type { Cause } from '../../../schemas/records/cause.js';
import type { StoredLink } from '../../../schemas/records/link.js';
import type { VmData } from '../../../schemas/records/vm.js';
import type { NewLink } from '../../../schemas/values/views.js';
import type { Change } from './change.js';
import { succeeded } from './commands.js';
import { change } from './make-change.js';

/** `links` are all that the VM has from now on, and `link` is the new one as its maker sees it. */
export function linkCreated({ uid }: VmData, links: StoredLink[], link: NewLink, cause: Cause): Change {
  const { id, port, expiresAt } = link;
  return change({
    ...succeeded<'vm.link'>(cause, { link }),
    vm: { links },
    events: [{ kind: 'link.created', data: { uid, link: id, port, public: link.public, expiresAt }, cause }],
  });
}

export function linkRevoked({ uid, links = [] }: VmData, link: string, cause: Cause): Change {
  const left = links.filter(({ id }) => id !== link);
  return change({
    ...succeeded(cause),
    vm: { links: left.length > 0 ? left : undefined },
    events: [{ kind: 'link.revoked', data: { uid, link }, cause }],
  });
}
