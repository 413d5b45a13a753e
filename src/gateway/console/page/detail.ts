// The main part of the page: it shows the chosen VM, and keeps that up to date.
import { Change, Family, type Range, RANGES, VmDetail } from '../views.js';
import { chart } from './chart.js';
import { Poller, GatewayError, type Session } from './data.js';
import { byId, element, quiet, show } from './dom.js';
import { family, generations, summary } from './panels.js';

const TICK_MS = 1000;
const FAMILY_MS = 3000;

export class Detail {
  readonly #pollers = { vm: new Poller('vm'), family: new Poller('family') };
  #chosen: { session: Session; name: string } | undefined;
  #range: Range = '24h';
  /** `atMs` is when `vm` arrived. The present time is counted on from the gateway's clock, as the browser's may differ. */
  #shown: { vm: VmDetail; atMs: number } | undefined;

  constructor() {
    setInterval(() => {
      if (!document.hidden) this.#draw();
    }, TICK_MS);
    byId('ranges').addEventListener('click', ({ target }) => {
      if (!(target instanceof HTMLButtonElement)) return;
      this.#range = RANGES.find((range) => range === target.value) ?? this.#range;
      this.#pollVm();
    });
  }

  start(session: Session, name: string): void {
    this.stop();
    this.#chosen = { session, name };
    this.#pollVm();
    this.#pollers.family.start(session, FAMILY_MS, async (get) => {
      const found = await get(Family, `vms/${encodeURIComponent(name)}/family`).catch(catchBadLink);
      show('family', ...(found instanceof GatewayError ? [] : family(found)));
    });
  }

  stop(): void {
    for (const poller of Object.values(this.#pollers)) poller.stop();
    this.#chosen = undefined;
    this.showMessage('');
  }

  /** Shows `text` in place of a VM. */
  showMessage(text: string): void {
    this.#shown = undefined;
    for (const id of ['timeline-card', 'lower']) byId(id).hidden = true;
    for (const id of ['timeline', 'generations', 'family']) show(id);
    show('summary', quiet(text));
  }

  #pollVm(): void {
    if (!this.#chosen) return;
    const { session, name } = this.#chosen;
    const range = this.#range;
    const path = `vms/${encodeURIComponent(name)}`;
    const button = (value: Range): HTMLElement =>
      element('button', { type: 'button', value, 'aria-pressed': String(value === range) }, value);
    show('ranges', ...RANGES.map(button));
    this.#pollers.vm.start(session, TICK_MS, async (get) => {
      const vm = await get(VmDetail, path, { range }).catch(catchBadLink);
      if (vm instanceof GatewayError) {
        this.showMessage(vm.message);
        return;
      }
      this.#shown = { vm, atMs: Date.now() };
      this.#draw();
      // A long poll: it returns when the VM changes or the gateway's wait ends, and then this step runs again.
      await get(Change, `${path}/change`, { after: String(vm.seq) });
    });
  }

  #draw(): void {
    if (!this.#shown) return;
    const { vm, atMs } = this.#shown;
    const nowMs = vm.nowMs + Date.now() - atMs;
    show('summary', ...summary(vm, nowMs));
    show('timeline', ...chart(vm, nowMs));
    show('generations', ...generations(vm, nowMs));
    for (const id of ['timeline-card', 'lower']) byId(id).hidden = false;
  }
}

/** Returns the error of a link to a VM that cannot be shown, as that is not a failure of the gateway. Rethrows others. */
function catchBadLink(error: unknown): GatewayError {
  if (error instanceof GatewayError && ['not_found', 'forbidden', 'invalid_request'].includes(error.code))
    return error;
  throw error;
}
