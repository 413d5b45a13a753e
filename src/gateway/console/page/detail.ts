// Keeps the chosen VM up to date.
import { Change, Family, type Range, RANGES, VmDetail } from '../views.js';
import { chart } from './chart.js';
import { Loop, Refusal, type Session } from './data.js';
import { byId, element, quiet, show } from './dom.js';
import { family, generations, summary } from './facts.js';

const [TICK_MS, FAMILY_MS] = [1000, 3000];

export class Detail {
  readonly #loops = { vm: new Loop('vm'), family: new Loop('family') };
  #chosen: { session: Session; name: string } | undefined;
  #range: Range = '24h';
  /** The gateway's clock, not this machine's, says how long the last span has lasted. */
  #shown: { vm: VmDetail; atMs: number } | undefined;

  constructor() {
    setInterval(() => {
      if (!document.hidden) this.#draw();
    }, TICK_MS);
    byId('ranges').addEventListener('click', ({ target }) => {
      if (!(target instanceof HTMLButtonElement)) return;
      this.#range = RANGES.find((range) => range === target.value) ?? this.#range;
      this.#follow();
    });
  }

  start(session: Session, name: string): void {
    this.stop();
    this.#chosen = { session, name };
    this.#follow();
    this.#loops.family.start(session, FAMILY_MS, async (get) => {
      const found = await get(Family, `vms/${encodeURIComponent(name)}/family`).catch(unlessMistaken);
      show('family', ...(found instanceof Refusal ? [] : family(found)));
    });
  }

  stop(): void {
    for (const loop of Object.values(this.#loops)) loop.stop();
    this.#chosen = undefined;
    this.say('');
  }

  /** In place of a VM. */
  say(text: string): void {
    this.#shown = undefined;
    for (const id of ['timeline-card', 'lower']) byId(id).hidden = true;
    for (const id of ['timeline', 'generations', 'family']) show(id);
    show('summary', quiet(text));
  }

  #follow(): void {
    if (!this.#chosen) return;
    const [{ session, name }, range] = [this.#chosen, this.#range];
    const path = `vms/${encodeURIComponent(name)}`;
    const button = (value: Range): HTMLElement =>
      element('button', { type: 'button', value, 'aria-pressed': String(value === range) }, value);
    show('ranges', ...RANGES.map(button));
    this.#loops.vm.start(session, TICK_MS, async (get) => {
      const vm = await get(VmDetail, path, { range }).catch(unlessMistaken);
      if (vm instanceof Refusal) {
        this.say(vm.message);
        return;
      }
      this.#shown = { vm, atMs: Date.now() };
      this.#draw();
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

/** A link to a VM that cannot be shown is no trouble with the gateway. */
function unlessMistaken(error: unknown): Refusal {
  if (error instanceof Refusal && ['not_found', 'forbidden', 'invalid_request'].includes(error.code))
    return error;
  throw error;
}
