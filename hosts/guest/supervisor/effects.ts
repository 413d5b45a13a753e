import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { quote } from '../../../schemas/parsing/parse.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import type { EffectScope } from '../../../schemas/values/effects.js';
import type { Requests } from './requests.js';
import type { Active } from './turns.js';

const Found = z.object({ state: z.string() });

interface EffectName {
  key: string;
  scope: EffectScope;
}

interface Open extends EffectName {
  messageId: string | undefined;
  /** It was open in a snapshot that is not the VM's latest state, so it may have been performed since. */
  isStale: boolean;
  /** That snapshot may be another VM's, whose journal this VM does not have. */
  isForeign: boolean;
  stopTimer: (() => void) | undefined;
}

const idOf = ({ key, scope }: EffectName): string => `${scope}/${key}`;

/** The effects that the agent may be performing now. The journal itself is on the bus. */
export class Effects {
  readonly #open = new Map<string, Open>();
  readonly #beginning = new Set<string>();
  readonly #requests: Requests;
  readonly #onChange: () => void;

  constructor(requests: Requests, onChange: () => void) {
    this.#requests = requests;
    this.#onChange = onChange;
  }

  get anyStale(): boolean {
    return [...this.#open.values()].some(({ isStale }) => isStale);
  }

  /** Those of the turn need not keep the VM awake: it does, unless it is parked. */
  anyBeside(turn: Active | undefined): boolean {
    return [...this.#open.values()].some(({ messageId }) => !turn || messageId !== turn.id);
  }

  async begin(name: EffectName, turn: Active | undefined, signal: AbortSignal): Promise<unknown> {
    if (this.#open.size >= LIMITS.openRequests)
      throw new TorporError(
        'queue_full',
        `${LIMITS.openRequests} effects are in progress, which is the limit. Finish one first.`,
      );
    const id = idOf(name);
    if (this.#open.has(id) || this.#beginning.has(id))
      throw new TorporError(
        'conflict',
        `The effect ${quote(name.key)} is in progress in this VM. End that call first.`,
      );
    this.#beginning.add(id);
    try {
      return await this.#claim(name, turn, signal);
    } finally {
      this.#beginning.delete(id);
    }
  }

  async #claim(name: EffectName, turn: Active | undefined, signal: AbortSignal): Promise<unknown> {
    const found = await this.#requests
      .add(turn?.key ?? null, { op: 'effectBegin', ...name }, signal)
      .catch((error: unknown) => {
        // The host may have claimed it, and would keep the rest of the family waiting.
        this.#abandon(name);
        throw error;
      });
    if (Found.parse(found).state === 'done') return found;
    const stopTimer = turn
      ? undefined
      : setLongTimeout(
          LIMITS.holdMs,
          () => {
            this.#abandon(name);
          },
          { keepsProcess: false },
        );
    this.#open.set(idOf(name), { ...name, messageId: turn?.id, isStale: false, isForeign: false, stopTimer });
    this.#onChange();
    return found;
  }

  async finish(name: EffectName, result: unknown): Promise<unknown> {
    // What it has to report may be only that it had no network.
    if (this.#open.get(idOf(name))?.isStale)
      throw new TorporError(
        'interrupted',
        'The VM was restored in the middle of this effect. Give it up, and begin it again.',
      );
    const recorded = await this.#requests.add(null, { op: 'effectDone', ...name, result });
    this.#close(name);
    return recorded;
  }

  async release(name: EffectName, undone: boolean): Promise<void> {
    const isForeign = this.#open.get(idOf(name))?.isForeign;
    this.#close(name);
    await this.#requests.add(null, { op: 'effectRelease', ...name, undone });
    if (isForeign && name.scope === 'vm')
      throw new TorporError(
        'cancelled',
        'A fork or a rollback has cancelled this effect. Do not begin it again.',
      );
  }

  /** Those of one message, or all. Their outcomes stay unknown. */
  abandonAll(messageId?: string): void {
    for (const open of [...this.#open.values()])
      if (messageId === undefined || open.messageId === messageId) this.#abandon(open);
  }

  markStale(isForeign: boolean): void {
    for (const open of this.#open.values())
      Object.assign(open, { isStale: true, isForeign: open.isForeign || isForeign });
  }

  #abandon({ key, scope }: EffectName): void {
    // Unreleased, it is unknown all the same.
    this.release({ key, scope }, false).catch(() => undefined);
  }

  #close(name: EffectName): void {
    this.#open.get(idOf(name))?.stopTimer?.();
    if (this.#open.delete(idOf(name))) this.#onChange();
  }
}
