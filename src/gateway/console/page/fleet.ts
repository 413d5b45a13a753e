// The sidebar: one page of VMs, and the hosts.
import { HostList, VmPage } from '../views.js';
import { Poller, type Session } from './data.js';
import { byId, chips, element, inputById, linkTo, nameAndState, quiet, show, styled } from './dom.js';
import { formatMib } from './format.js';

const REFRESH_MS = 3000;
const NAME_PREFIX = /^([A-Za-z0-9][\w-]*)?$/;

export class Fleet {
  readonly #pollers = { vms: new Poller('vms'), hosts: new Poller('hosts') };
  readonly #search = inputById('search');
  #session: Session | undefined;
  /** The `after` parameter of each page, up to the current one. */
  #cursors: string[] = [];
  #page: VmPage | undefined;
  #chosen: string | undefined;

  /** `onFirst` is called with the first VM of each page that is read. */
  constructor(private readonly onFirst: (vm: string | undefined) => void) {
    this.#search.addEventListener('input', () => {
      this.#goToPage([]);
    });
    byId('vms').addEventListener('click', ({ target }) => {
      if (!(target instanceof HTMLButtonElement) || target.ariaDisabled === 'true') return;
      const next = this.#page?.next;
      if (target.value === 'previous') this.#goToPage(this.#cursors.slice(0, -1));
      else if (next && next !== this.#cursors.at(-1)) this.#goToPage([...this.#cursors, next]);
    });
  }

  start(session: Session): void {
    this.#session = session;
    this.#goToPage([]);
    this.#pollers.hosts.start(session, REFRESH_MS, async (get) => {
      showHosts(await get(HostList, 'hosts'));
    });
  }

  stop(): void {
    this.#session = this.#page = undefined;
    // Each poller's key is also the id of the element that it fills, which is emptied here.
    for (const [id, poller] of Object.entries(this.#pollers)) {
      poller.stop();
      show(id);
    }
  }

  choose(vm: string | undefined): void {
    this.#chosen = vm;
    this.#show();
  }

  #goToPage(cursors: string[]): void {
    this.#cursors = cursors;
    const query = { prefix: this.#search.value.trim(), after: cursors.at(-1) ?? '' };
    if (!this.#session) return;
    this.#pollers.vms.start(this.#session, REFRESH_MS, async (get) => {
      this.#page = NAME_PREFIX.test(query.prefix)
        ? await get(VmPage, 'vms', query)
        : { vms: [], next: null, isCut: false };
      this.#show();
      this.onFirst(this.#page.vms[0]?.name);
    });
  }

  #show(): void {
    if (!this.#page) return;
    const { vms, next, isCut } = this.#page;
    const rows = vms.map(({ name, state }) =>
      element('li', {}, linkTo(name, name === this.#chosen, ...nameAndState(name, state))),
    );
    // The pager uses `aria-disabled`, because a button that is really disabled loses the focus.
    const button = (value: string, text: string, isDisabled: boolean): HTMLElement =>
      element('button', { type: 'button', value, 'aria-disabled': String(isDisabled) }, text);
    const isFirst = this.#cursors.length === 0;
    const none = this.#search.value ? 'No name begins with that.' : 'There is no VM here.';
    const pager = [
      button('previous', 'Previous', isFirst),
      element('small', {}, `Page ${this.#cursors.length + 1}`),
      button('next', 'Next', next === null),
    ];
    show(
      'vms',
      element('ul', { class: 'rows' }, ...rows),
      (next !== null || !isFirst) && element('div', { class: 'heading' }, ...pager),
      isCut ? quiet('There may be more. Type the beginning of a name.') : vms.length === 0 && quiet(none),
    );
  }
}

function showHosts({ hosts, more }: HostList): void {
  byId('hosts-card').hidden = hosts === null;
  const rows = (hosts ?? []).map(({ id, hostname, state, driver, vms, memoryMib, freeMib, labels }) => {
    const usedMib = Math.max(memoryMib - freeMib, 0);
    const used = styled(element('span'), { width: `${(100 * usedMib) / Math.max(memoryMib, 1)}%` });
    const load = `${driver} · ${vms} ${vms === 1 ? 'VM' : 'VMs'} · ${formatMib(usedMib)} of ${formatMib(memoryMib)}`;
    const title = element('div', { class: 'row' }, ...nameAndState(id, state, hostname));
    const meter = element('div', { class: 'meter' }, used);
    return element('li', {}, title, meter, element('small', {}, load), chips(labels));
  });
  const remark = rows.length === 0 ? 'No host has joined.' : more > 0 && `And ${more} more.`;
  show('hosts', element('ul', { class: 'hosts' }, ...rows), remark && quiet(remark));
}
