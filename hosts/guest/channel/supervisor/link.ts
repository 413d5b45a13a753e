import type { Duplex } from 'node:stream';
import type { TorporError } from '../../../../schemas/errors.js';
import type { CallResult, Params } from '../../../../schemas/guest/protocol.js';
import type { Announcement } from '../../../../schemas/guest/supervisor-state.js';
import { encodeFields } from '../../../../schemas/tunnel/fields.js';
import { isResuming } from '../../../../src/supervisor/notices.js';
import { CHANNEL_CLOSED, CONTROL_TIMEOUT_MS, type GuestLink, type Request } from '../guest-link.js';
import { PROCESS_KEY } from '../encryption.js';
import { SupervisorLoop, within } from './loop.js';
import { type Handlers, requestHandlers } from './requests.js';

/** The answer to a reply waits this long for the next message, if the agent has asked for both at once. */
const PIPELINE_DELAY_MS = 10;

/** The link in guest protocol 2. The supervisor runs here, and the guest's PID 1 carries out its orders. */
export class SupervisorLink implements GuestLink {
  readonly #loop: SupervisorLoop;
  readonly #handlers: Handlers;
  #socket: Duplex | undefined;
  /** The end of the latest announcement, freeze or thaw. Each waits for the one before. */
  #control: Promise<unknown> = Promise.resolve();
  /** The calls that wait for a thaw, in order. */
  #queued: (() => void)[] = [];
  #hasRecalled = false;
  /** True from a call of `freeze` until the next call of `thaw`, and before the first. */
  #isFrozen = true;

  /** `onThawSent` is called when `isOpen` has become true. */
  constructor(
    onBroken: (reason: string) => void,
    private readonly onThawSent?: () => void,
    redactionKey = PROCESS_KEY,
  ) {
    this.#loop = new SupervisorLoop(redactionKey, (reason) => {
      this.#runQueued();
      onBroken(reason);
    });
    this.#handlers = requestHandlers(this.#loop);
  }

  /** True from when a thaw has been sent until a freeze is. */
  get isOpen(): boolean {
    return this.#loop.isOpen;
  }

  attach(socket: Duplex): void {
    const [loop, previous] = [this.#loop, this.#socket];
    if (socket === previous) return;
    this.#socket = socket;
    previous?.destroy();
    loop.attach(socket);
    socket.on('error', () => socket.destroy());
    socket.on('close', () => {
      // A capture may close the connection, and a new one is attached before the thaw.
      if (socket === this.#socket && !(this.#isFrozen && loop.relay.isConfirmed)) loop.break(CHANNEL_CLOSED);
    });
    // After a freeze nothing is on its way in either direction. Otherwise some of it may have been lost.
    if (previous && (loop.isServing || !loop.relay.isConfirmed)) loop.break(CHANNEL_CLOSED);
  }

  /** It takes one round trip: the guest sends what it has kept along with its answer. */
  announce(params: Params<'announce'>, timeoutMs = CONTROL_TIMEOUT_MS): Promise<void> {
    const loop = this.#loop;
    const { generation, reason, cancelTurn, filesOnly, secrets, entropy, machineId, vm, timeMs } = params;
    const announcement: Announcement = { generation, reason, cancelTurn, filesOnly, secrets };
    return this.#inOrder(async () => {
      const bytes = encodeFields({
        input: Buffer.from(entropy, 'hex'),
        token: generation.token,
        name: vm,
        machineId,
      });
      loop.relay.order({ kind: 'announce', value: timeMs, bytes });
      loop.runner.secrets.write(secrets);
      if (filesOnly) loop.relay.order({ kind: 'killAll' });
      await this.#recallWith(timeoutMs, 'announce', announcement);
      loop.turn();
    });
  }

  async thaw({ timeMs, keepFrozen, memoryMib, ...settings }: Params<'thaw'>): Promise<void> {
    const loop = this.#loop;
    const { relay } = loop;
    this.#isFrozen = false;
    const [thawed] = await this.#inOrder(async () => {
      if (!loop.runner.isLoaded) await this.#recallWith(Infinity, 'thaw');
      if (!loop.isOpen) relay.resumeClock();
      relay.order({ kind: 'advanceClock', value: timeMs });
      if (!keepFrozen) {
        relay.order({ kind: 'limitMemory', value: memoryMib });
        loop.runner.settings = settings;
        loop.run((runner) => runner.step({ type: 'thawed', agent: settings.agent?.id ?? null }));
        loop.isServing = true;
      }
      relay.order({ kind: 'thaw', value: Number(!keepFrozen) });
      const confirmed = loop.confirm();
      loop.isOpen = true;
      this.onThawSent?.();
      this.#runQueued();
      loop.turn();
      return [confirmed];
    });
    await thawed;
  }

  /** When it returns, the guest has the latest state, and neither side sends anything until the thaw. */
  freeze(): Promise<CallResult<'freeze'>> {
    const loop = this.#loop;
    this.#isFrozen = true;
    return this.#inOrder(async () => {
      if (!loop.runner.isLoaded) await this.#recallWith(CONTROL_TIMEOUT_MS, 'freeze');
      loop.isOpen = false;
      try {
        loop.run((runner) => runner.step({ type: 'frozen' }));
        loop.relay.order({ kind: 'freeze' });
        await within(CONTROL_TIMEOUT_MS, 'freeze', loop.confirm());
      } finally {
        loop.isServing = false;
      }
      if (!loop.runner.isStateInGuest) await within(CONTROL_TIMEOUT_MS, 'freeze', loop.confirm());
      return loop.run((runner) => {
        const report = runner.report();
        // A request that has not been taken in is work too.
        return { ...report, isResuming: isResuming(runner.state) || runner.hasInput };
      });
    });
  }

  async suspend(reason: string): Promise<void> {
    const loop = this.#loop;
    const acknowledged = this.#whenOpen(() => {
      loop.run((runner) => runner.step({ type: 'suspend', reason }));
      return loop.until(({ state }) => state.acks.every(({ isResume }) => isResume) || undefined);
    });
    await within(CONTROL_TIMEOUT_MS, 'suspend', acknowledged);
  }

  request<M extends Request>(method: M, params: Params<M>): Promise<CallResult<M>> {
    return this.#whenOpen(() => this.#handlers[method](params));
  }

  settle(key: string): void {
    const loop = this.#loop;
    this.#whenOpen(() => {
      const isPipelined = loop.run((runner) => {
        const outcome = runner.state.turn?.outcome;
        const waitsForNext = outcome?.kind === 'kept' && runner.connections.isPipelined(outcome.connection);
        runner.step({ type: 'forget', key });
        return waitsForNext;
      });
      loop.turn(isPipelined ? PIPELINE_DELAY_MS : 0);
      return Promise.resolve();
      // A guest that has ended needs no answer.
    }).catch(() => undefined);
  }

  close(reason: string): TorporError {
    const error = this.#loop.close(reason);
    this.#runQueued();
    return error;
  }

  /** Commits the orders so far. The first commit also has the guest send what it keeps. */
  async #recallWith(timeoutMs: number, method: string, announcement?: Announcement): Promise<void> {
    const loop = this.#loop;
    if (!this.#hasRecalled) loop.relay.order({ kind: 'recall' });
    this.#hasRecalled = true;
    if (announcement) loop.runner.keepAnnouncement(announcement);
    await within(timeoutMs, method, loop.confirm());
    loop.run((runner) => {
      const latest = runner.isLoaded ? announcement : runner.load(announcement);
      if (latest) runner.takeAnnouncement(latest);
    });
  }

  #inOrder<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#control.then(work);
    this.#control = result.catch(() => undefined);
    return result;
  }

  #whenOpen<T>(work: () => Promise<T>): Promise<T> {
    const loop = this.#loop;
    return new Promise((resolve, reject) => {
      this.#queued.push(() => {
        if (loop.closedError) reject(loop.closedError);
        else (async () => work())().then(resolve, reject);
      });
      // A thaw that is on its way comes first.
      void this.#control.then(() => {
        if (loop.closedError ?? (loop.isOpen && !this.#isFrozen)) this.#runQueued();
      });
    });
  }

  #runQueued(): void {
    for (const run of this.#queued.splice(0)) run();
  }
}
