// One stretch of serving under one lease, on a connection of its own. Closing that ends all that it had under way.
import { setMaxListeners } from 'node:events';
import { consume, type ConsumerName } from '../../../src/bus/streams/consumers.js';
import type { Message } from '../../../src/bus/storage/messages.js';
import { dropIfStale, ownedBy } from '../../../src/bus/repositories/owners.js';
import { serveStatus } from '../../../src/bus/status.js';
import { vmTable } from '../../../src/bus/storage/table.js';
import { isAwake } from '../../../src/lifecycle/transitions/change.js';
import type { Ending } from '../vm/actor.js';
import { onAlarm, onArrival, sweep } from '../intake/arrivals.js';
import { Backlogs } from '../intake/backlogs.js';
import { Dispatcher } from '../intake/dispatcher.js';
import { Intake } from '../intake/intake.js';
import type { Equipment, Services } from '../services.js';
import { tidyPeriodically } from '../cleanup/tidy.js';
import type { Lease } from './lease.js';
import { serveOffers } from './offers.js';
import { Peers } from './peers.js';
import { watchPeers } from './takeover.js';

export type Endings = Map<string, Ending>;

export class Term {
  dispatcher: Dispatcher | undefined;
  /** Settles once it serves. */
  readonly started: Promise<void>;
  /** Settles after a drain or the loss of the lease, with how each VM was left. */
  readonly ended: Promise<Endings>;
  readonly #stopping = new AbortController();
  readonly #exiting = new AbortController();
  #drainByMs = Infinity;

  constructor(
    private readonly equipment: Equipment,
    private readonly lease: Lease,
  ) {
    // Every actor listens to both.
    setMaxListeners(0, this.#stopping.signal, this.#exiting.signal);
    let onStarted!: () => void;
    const started = new Promise<void>((resolve) => (onStarted = resolve));
    this.ended = this.#run(onStarted);
    this.started = Promise.race([started, this.ended.then(() => undefined)]);
  }

  get isServing(): boolean {
    return this.dispatcher !== undefined && !this.#stopping.signal.aborted && this.lease.isValid;
  }

  /** With `mayLeave`, it ends even if a VM cannot be captured or stored, or the bus is away. */
  drain(graceMs: number, { mayLeave }: { mayLeave: boolean }): void {
    this.#drainByMs = Math.min(this.#drainByMs, performance.now() + graceMs);
    this.lease.announce('draining');
    if (mayLeave) this.#exiting.abort();
    this.#stopping.abort();
  }

  async #run(onStarted: () => void): Promise<Endings> {
    const { connect, hostId, machines } = this.equipment;
    const [lease, stopping, exiting] = [this.lease, this.#stopping.signal, this.#exiting.signal];
    const bus = await connect({ signal: exiting, mayCall: () => lease.isValid });
    let discarded: Promise<void> | undefined;
    const giveUp = (): void => {
      void bus.close();
      this.drain(0, { mayLeave: true });
      // An actor may be waiting for one of them. What fails here is tried again below.
      discarded = machines.sweep(() => Promise.resolve(false)).catch(() => undefined);
    };
    whenAborted(lease.lost, giveUp);
    whenAborted(exiting, () => bus.stopWaiting());
    const peers = new Peers(bus, hostId, lease);
    const intake = new Intake(bus, this.equipment.step);
    try {
      return await this.#serve(
        { ...this.equipment, bus, peers, intake, stopping, exiting, drainByMs: () => this.#drainByMs },
        onStarted,
      );
    } catch (error) {
      if (!lease.lost.aborted) throw error;
      return new Map();
    } finally {
      await bus.close();
      lease.lost.removeEventListener('abort', giveUp);
      if (discarded) await discarded.then(() => machines.sweep(() => Promise.resolve(false)));
    }
  }

  async #serve(services: Services, onStarted: () => void): Promise<Endings> {
    const { bus, hostId, intake, log, machines, peers, snapshots, stopping } = services;
    const isCurrent = async (name: string, token: string): Promise<boolean> => {
      const record = (await vmTable(bus).get(name))?.value;
      return record?.owner === hostId && isAwake(record.vm) && record.vm?.generation?.token === token;
    };
    await machines.sweep(isCurrent);
    const inherited = await machines.tokens();
    for (const vm of await ownedBy(bus, hostId)) await dropIfStale(bus, { host: hostId, vm }, peers.isGone);
    await snapshots.restAllBut(await ownedBy(bus, hostId));
    await peers.look();

    const dispatcher = new Dispatcher(services);
    const backlogs = new Backlogs(services);
    const besideEnded = await services.serveBeside(services);
    const endings = new Promise<Endings>((settle) => {
      // Asked for at the abort itself, while every actor is still there to be listed.
      whenAborted(stopping, () => settle(dispatcher.drained()));
    });
    const run = (
      name: ConsumerName,
      handle: (message: Message) => Promise<boolean | number>,
    ): Promise<void> =>
      consume(bus, name, { handle, signal: stopping, onError: (message) => log.error(message) });
    try {
      serveStatus(bus);
      serveOffers(services);
      await sweep(services, dispatcher);
      // Another host may have taken one of their VMs meanwhile.
      await machines.sweep(isCurrent, inherited);
      bus.on('reconnect', () => {
        log.info('The bus is back.');
        services
          .ensureStreams(bus)
          .then(() => sweep(services, dispatcher))
          .catch((error: unknown) => {
            if (!stopping.aborted)
              log.error({ err: error }, 'The lanes could not be checked after the outage.');
          });
      });
      const serving = Promise.all([
        run('urgent', (message) => intake.takeUrgent(message).then(() => true)),
        run('controlArrivals', (arrival) => onArrival(services, dispatcher, 'control', arrival)),
        run('inboxArrivals', (arrival) => {
          backlogs.note(arrival);
          return onArrival(services, dispatcher, 'inbox', arrival);
        }),
        run('partArrivals', (arrival) => {
          backlogs.note(arrival);
          return Promise.resolve(true);
        }),
        tidyPeriodically(services, dispatcher, backlogs),
        run('alarms', (alarm) => onAlarm(bus, dispatcher, alarm)),
        watchPeers(services, dispatcher),
      ]);
      this.dispatcher = dispatcher;
      onStarted();
      await serving;
    } finally {
      this.#stopping.abort();
      await Promise.all([endings, besideEnded()]);
    }
    return endings;
  }
}

export function whenAborted(signal: AbortSignal, listener: () => void): void {
  if (signal.aborted) listener();
  else signal.addEventListener('abort', listener);
}
