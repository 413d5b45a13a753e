// Wires up and runs one period of serving, under one lease. The period has its own connection to the bus, so closing
// the connection ends all of the period's work. If the lease is lost, every machine on the host is killed.
import { addAbortListener, setMaxListeners } from 'node:events';
import type { Bus, BusOptions } from '../../../src/bus/bus.js';
import { serveStatus } from '../../../src/bus/status.js';
import type { Message } from '../../../src/bus/stored.js';
import { consume, type ConsumerName } from '../../../src/bus/streams/consumers.js';
import { isAwake } from '../../../src/lifecycle/transitions/change.js';
import { runMaintenance } from '../cleanup/maintenance.js';
import type { Lease } from '../fleet/lease.js';
import { serveOffers } from '../fleet/offers.js';
import { Peers } from '../fleet/peers.js';
import { watchPeers } from '../fleet/takeover.js';
import { onArrival, recoverArrivals } from '../intake/arrivals.js';
import { Dispatcher, type Endings } from '../intake/dispatcher.js';
import { InboxBudgets } from '../intake/inbox-budgets.js';
import { Intake } from '../intake/intake.js';
import { MessageRun } from '../intake/message-run.js';
import { onWakeUp } from '../intake/wake-ups.js';
import type { HostServices, Services } from '../services.js';
import { serveTunnels } from '../tunnels/control.js';
import { Actor } from '../vm/actor.js';
import { HeadStarts } from '../vm/machine/head-starts.js';
import { OwnedRecord } from '../vm/owned-record.js';

export interface ServingPeriodDeps extends HostServices {
  connect: (options: Pick<BusOptions, 'signal' | 'mayCall'>) => Promise<Bus>;
  ensureStreams: (bus: Bus) => Promise<void>;
  /** Starts builds and garbage collection. Returns a function that waits for them once the host is stopping. */
  startBackgroundWork: (services: Services) => Promise<() => Promise<void>>;
}

export class ServingPeriod {
  dispatcher: Dispatcher | undefined;
  /** Resolves once the host serves. */
  readonly started: Promise<void>;
  /** Resolves after a drain or the loss of the lease, with how each VM was left. */
  readonly ended: Promise<Endings>;
  readonly #stopping = new AbortController();
  readonly #exiting = new AbortController();
  #drainByMs = Infinity;

  constructor(
    private readonly deps: ServingPeriodDeps,
    private readonly lease: Lease,
  ) {
    // Every actor listens to both signals.
    setMaxListeners(0, this.#stopping.signal, this.#exiting.signal);
    let onStarted!: () => void;
    const started = new Promise<void>((resolve) => (onStarted = resolve));
    this.ended = this.#run(onStarted);
    this.started = Promise.race([started, this.ended.then(() => undefined)]);
  }

  get isServing(): boolean {
    return this.dispatcher !== undefined && !this.#stopping.signal.aborted && this.lease.isValid;
  }

  /** Moves the VMs away. With `mayLeave`, the period ends even if a capture, an upload or the bus fails. */
  drain(graceMs: number, { mayLeave }: { mayLeave: boolean }): void {
    this.#drainByMs = Math.min(this.#drainByMs, performance.now() + graceMs);
    this.lease.setState('draining');
    if (mayLeave) this.#exiting.abort();
    this.#stopping.abort();
  }

  async #run(onStarted: () => void): Promise<Endings> {
    const { connect, hostId, machines } = this.deps;
    const stopping = this.#stopping.signal;
    const exiting = this.#exiting.signal;
    const { lease } = this;
    const killMachines = (): Promise<void> => machines.sweep(() => Promise.resolve(false));
    const bus = await connect({ signal: exiting, mayCall: () => lease.isValid });
    let machinesKilled: Promise<void> | undefined;
    const onLeaseLost = (): void => {
      void bus.close();
      this.drain(0, { mayLeave: true });
      // An actor may be waiting for one of the machines. A kill that fails here is tried again below.
      machinesKilled = killMachines().catch(() => undefined);
    };
    addAbortListener(lease.lost, onLeaseLost);
    addAbortListener(exiting, () => bus.stopWaiting());
    const peers = new Peers(bus, hostId, lease);
    const intake = new Intake(bus, this.deps.step);
    const messageRun = new MessageRun(bus);
    const headStarts = new HeadStarts(this.deps);
    const drainByMs = (): number => this.#drainByMs;
    try {
      return await this.#serve(
        { ...this.deps, bus, peers, intake, messageRun, headStarts, stopping, exiting, drainByMs },
        onStarted,
      );
    } catch (error) {
      if (!lease.lost.aborted) throw error;
      return new Map();
    } finally {
      await bus.close();
      await headStarts.close();
      lease.lost.removeEventListener('abort', onLeaseLost);
      if (machinesKilled) await machinesKilled.then(killMachines);
    }
  }

  async #serve(services: Services, onStarted: () => void): Promise<Endings> {
    const { bus, hostId, intake, log, machines, peers, snapshots, stopping } = services;
    const isCurrent = async (name: string, token: string): Promise<boolean> => {
      const record = (await bus.vms.get(name))?.value;
      return record?.owner === hostId && isAwake(record.vm) && record.vm.generation.token === token;
    };
    await machines.sweep(isCurrent);
    const inherited = await machines.tokens();
    for (const vm of await bus.owners.vmsOf(hostId)) await bus.owners.dropIfStale(hostId, vm, peers.isGone);
    await snapshots.markSpareExcept(await bus.owners.vmsOf(hostId));
    await peers.refresh();

    const dispatcher = new Dispatcher(services, async (vm, options) => {
      const claimed = await OwnedRecord.claim(services, vm, options);
      return typeof claimed === 'string' ? claimed : new Actor(services, claimed);
    });
    const budgets = new InboxBudgets(services);
    const wired = { ...services, dispatcher, budgets };
    const backgroundEnded = await this.deps.startBackgroundWork(services);
    const endings = new Promise<Endings>((settle) => {
      // `drained` is called during the abort itself, while every actor is still listed.
      addAbortListener(stopping, () => settle(dispatcher.drained()));
    });
    const runConsumer = (
      name: ConsumerName,
      handle: (message: Message) => Promise<boolean | number>,
    ): Promise<void> =>
      consume(bus, name, { handle, signal: stopping, onError: (message) => log.error(message) });
    try {
      serveStatus(bus);
      serveOffers(services);
      await recoverArrivals(wired);
      // Another host may meanwhile have taken the VM of a machine that was left from before this period.
      await machines.sweep(isCurrent, inherited);
      serveTunnels(wired);
      bus.on('reconnect', () => {
        log.info('The bus is back.');
        this.deps
          .ensureStreams(bus)
          .then(() => recoverArrivals(wired))
          .catch((error: unknown) => {
            if (!stopping.aborted)
              log.error({ err: error }, 'The lanes could not be checked after the outage.');
          });
      });
      const serving = Promise.all([
        runConsumer('urgent', (message) => intake.takeUrgent(message).then(() => true)),
        runConsumer('controlArrivals', (arrival) => onArrival(wired, 'control', arrival)),
        runConsumer('inboxArrivals', (arrival) => {
          budgets.note(arrival);
          services.messageRun.note(arrival);
          return onArrival(wired, 'inbox', arrival);
        }),
        runConsumer('partArrivals', (arrival) => {
          budgets.note(arrival);
          return Promise.resolve(true);
        }),
        runMaintenance(wired),
        runConsumer('alarms', (wakeUp) => onWakeUp(wired, wakeUp)),
        watchPeers(wired),
      ]);
      this.dispatcher = dispatcher;
      onStarted();
      await serving;
    } finally {
      this.#stopping.abort();
      await Promise.all([endings, backgroundEnded()]);
    }
    return endings;
  }
}
