// The side of the page: one page of VMs, and the hosts.
import { HostList, VmPage } from '../views.js';
import { Loop, type Session } from './data.js';
import { byId, chips, dot, element, inputById, linkTo, quiet, show, styled } from './dom.js';
import { formatMib } from './format.js';

const REFRESH_MS = 3000;
const NAME = /^([A-Za-z0-9][\w-]*)?$/;

export class Fleet {
  readonly #loops = { vms: new Loop('vms'), hosts: new Loop('hosts') };
  readonly #search = inputById('search');
  readonly #onFirst: (vm: string | undefined) => void;
  #session: Session | undefined;
  /** The `after` of each page up to this one. */
  #places: string[] = [];
  #page: VmPage | undefined;
  #chosen: string | undefined;

  /** `onFirst` hears the first VM of each page that is read. */
  constructor(onFirst: (vm: string | undefined) => void) {
    this.#onFirst = onFirst;
    this.#search.addEventListener('input', () => {
      this.#turnTo([]);
    });
    byId('vms').addEventListener('click', ({ target }) => {
      if (!(target instanceof HTMLButtonElement) || target.ariaDisabled === 'true') return;
      const next = this.#page?.next;
      if (target.value === 'previous') this.#turnTo(this.#places.slice(0, -1));
      else if (next && next !== this.#places.at(-1)) this.#turnTo([...this.#places, next]);
    });
  }

  start(session: Session): void {
    this.#session = session;
    this.#turnTo([]);
    this.#loops.hosts.start(session, REFRESH_MS, async (get) => {
      showHosts(await get(HostList, 'hosts'));
    });
  }

  stop(): void {
    this.#session = this.#page = undefined;
    for (const [id, loop] of Object.entries(this.#loops)) {
      loop.stop();
      show(id);
    }
  }

  choose(vm: string | undefined): void {
    this.#chosen = vm;
    this.#show();
  }

  #turnTo(places: string[]): void {
    this.#places = places;
    const query = { prefix: this.#search.value.trim(), after: places.at(-1) ?? '' };
    if (!this.#session) return;
    this.#loops.vms.start(this.#session, REFRESH_MS, async (get) => {
      this.#page = NAME.test(query.prefix)
        ? await get(VmPage, 'vms', query)
        : { vms: [], next: null, isCut: false };
      this.#show();
      this.#onFirst(this.#page.vms[0]?.name);
    });
  }

  #show(): void {
    if (!this.#page) return;
    const { vms, next, isCut } = this.#page;
    const rows = vms.map(({ name, state }) => {
      const cells = [
        dot(state),
        element('span', { class: 'name', title: name }, name),
        element('small', {}, state),
      ];
      return element('li', {}, linkTo(name, name === this.#chosen, ...cells));
    });
    // A button that was disabled would lose the focus.
    const button = (value: string, text: string, isOff: boolean): HTMLElement =>
      element('button', { type: 'button', value, 'aria-disabled': String(isOff) }, text);
    const isFirst = this.#places.length === 0;
    const none = this.#search.value ? 'No name begins with that.' : 'There is no VM here.';
    show(
      'vms',
      element('ul', { class: 'rows' }, ...rows),
      (next !== null || !isFirst) &&
        element(
          'div',
          { class: 'heading' },
          button('previous', 'Previous', isFirst),
          element('small', {}, `Page ${this.#places.length + 1}`),
          button('next', 'Next', next === null),
        ),
      isCut ? quiet('There may be more. Type the beginning of a name.') : vms.length === 0 && quiet(none),
    );
  }
}

function showHosts({ hosts, more }: HostList): void {
  byId('hosts-card').hidden = hosts === null;
  const rows = (hosts ?? []).map(({ id, hostname, state, driver, vms, memoryMib, freeMib, labels }) => {
    const usedMib = Math.max(memoryMib - freeMib, 0);
    const used = styled(element('span'), { width: `${(100 * usedMib) / Math.max(memoryMib, 1)}%` });
    return element(
      'li',
      {},
      element(
        'div',
        { class: 'row' },
        dot(state),
        element('span', { class: 'name', title: hostname }, id),
        element('small', {}, state),
      ),
      element('div', { class: 'meter' }, used),
      element(
        'small',
        {},
        `${driver} · ${vms} ${vms === 1 ? 'VM' : 'VMs'} · ${formatMib(usedMib)} of ${formatMib(memoryMib)}`,
      ),
      chips(labels),
    );
  });
  show(
    'hosts',
    element('ul', { class: 'hosts' }, ...rows),
    rows.length === 0 && quiet('No host has joined.'),
    more > 0 && quiet(`And ${more} more.`),
  );
}
