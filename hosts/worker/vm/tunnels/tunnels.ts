import { TorporError, toTorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import type { OpenTunnel, TunnelEnding } from '../../../../schemas/records/tunnel.js';
import type { AttributedRequest, TunnelResponse } from '../../../../schemas/tunnel/control.js';
import { unknownVm } from '../../../../src/bus/repositories/records/vms.js';
import { REPLAY_WAIT_MS } from '../../../../src/lifecycle/next-step.js';
import type { Change } from '../../../../src/lifecycle/transitions/change.js';
import { tunnelChanging, tunnelOpened, tunnelsEnded } from '../../../../src/lifecycle/transitions/tunnels.js';
import { wakeOwed } from '../../../../src/lifecycle/transitions/vm.js';
import { answerFromRecord, type TunnelAnswer } from '../../../../src/lifecycle/tunnel-answers.js';
import type { Guest } from '../../machines/guest.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { isUpToDate, type UpToDateDeps } from '../commands/up-to-date.js';
import type { VmMachine } from '../machine/machine.js';
import type { Unplaced } from '../machine/placement.js';
import { CallLog, type CallLogDeps } from './call-log.js';
import { TICK_MS } from './presence.js';
import { Relay } from './relay.js';
import { needsMachine, WaitingRequests } from './requests.js';

type TunnelsDeps = UpToDateDeps &
  CallLogDeps &
  Pick<ActorServices, 'activity' | 'doorbell' | 'stopping'> &
  BusWith<'isUsable' | 'tunnels'> & {
    machine: Pick<VmMachine, 'guest' | 'placement' | 'restoreAtMs' | 'wake'>;
  };

/** The actor's unit that opens and ends a VM's tunnels, and keeps a relay for each while the VM is awake. */
export class Tunnels {
  readonly #relays = new Map<string, Relay>();
  readonly #requests: WaitingRequests;
  #ticker: NodeJS.Timeout | undefined;
  /** The loop last saw a hold, so it waits to be told of its end. */
  #wasSeenHeld = false;
  #isClosed = false;

  constructor(private readonly deps: TunnelsDeps) {
    this.#requests = new WaitingRequests(deps.doorbell);
  }

  /** Whether a client has work in progress, or waits to begin some. */
  get isHeld(): boolean {
    return this.#isWanted || [...this.#relays.values()].some(({ isHeld }) => isHeld);
  }

  /** The record's tunnels, with what has happened since it was written. */
  get current(): OpenTunnel[] {
    return this.#recorded.map((tunnel) => this.#relays.get(tunnel.id)?.state ?? tunnel);
  }

  get #recorded(): OpenTunnel[] {
    return this.deps.record.liveVm?.tunnels ?? [];
  }

  /** Nothing new starts on a host that is stopping. */
  get #isWanted(): boolean {
    return !this.deps.stopping.aborted && this.#requests.all.some(needsMachine);
  }

  /** A tunnel that is being relayed is `ready` at once, even while the loop is busy. */
  async request(request: AttributedRequest): Promise<TunnelResponse['state']> {
    if (this.#isClosed) return 'again';
    return this.#readyIfRelayed(request) ?? this.#requests.add(request);
  }

  observe(): { isHeld: boolean; isWanted: boolean } {
    this.#wasSeenHeld = this.isHeld;
    return { isHeld: this.#wasSeenHeld, isWanted: this.#isWanted };
  }

  /** The unit's step: brings the relays and the record into line with each other, and answers requests. */
  async advance(): Promise<void> {
    // The recovery comes first, and ends every tunnel with the right cause.
    if (this.deps.machine.status === 'lost') return;
    await this.#removeStoppedRelays();
    await this.#attachRecorded();
    for (const request of this.#requests.all) {
      const answer = await this.#answer(request);
      if (answer) this.#requests.answer(request, answer);
    }
    await this.#admitChanges();
    if (this.#relays.size > 0) this.#ticker ??= setInterval(() => this.#tick(), TICK_MS);
    else this.#stopTicking();
  }

  /**
   * Wakes the VM for the requests that wait. They get its error if it fails, as a command would. Work that the VM
   * slept with waits out a failure that may pass, as an exec does, because an error would make its client end it.
   */
  async wake(): Promise<Unplaced | undefined> {
    const { doorbell, record, machine } = this.deps;
    const isPatient = ({ id }: AttributedRequest): boolean =>
      this.#recorded.some((tunnel) => tunnel.id === id && tunnel.isHeld);
    const areAllPatient = this.#requests.all.filter(needsMachine).every(isPatient);
    if (areAllPatient && performance.now() < machine.restoreAtMs) {
      await doorbell.wait(machine.restoreAtMs);
      return undefined;
    }
    try {
      const noPlace = await machine.wake(this.#requests.all.find(needsMachine));
      const refusal = noPlace && !areAllPatient && machine.placement.refusalFor(noPlace, false);
      if (refusal) throw refusal;
      // No lane has the request, so the next host would otherwise let the VM go before the client has asked again.
      if (noPlace?.do === 'move') await record.commit(wakeOwed(true));
      return noPlace;
    } catch (error) {
      record.rethrowIfFatal(error);
      const failure = toTorporError(error);
      for (const request of this.#requests.all.filter(needsMachine))
        if (!failure.retryable || !isPatient(request)) this.#requests.answer(request, failure);
      if (error instanceof TorporError) return undefined;
      throw error;
    }
  }

  beforeCapture(): void {
    for (const relay of this.#relays.values()) relay.beforeCapture();
  }

  /**
   * Gives the change that ends every tunnel, for the commit that replaces or deletes the VM's state. Clients are told
   * now, so that they know before that commit's result. Their requests wait for the loop, and so for the commit.
   */
  endAll(reason: TunnelEnding['reason']): Change {
    this.askAllToResume();
    return tunnelsEnded(this.deps.record.vm, this.current, { reason });
  }

  /** Ends the tunnels that a link's visitors use. */
  async endThoseOf(link: string): Promise<void> {
    const ids = this.#recorded.filter((tunnel) => tunnel.link === link).map(({ id }) => id);
    for (const id of ids) this.#relays.get(id)?.end('revoked');
    for (const id of ids) await this.#end(id, { reason: 'revoked' });
  }

  askAllToResume(): void {
    for (const { id } of this.#recorded) this.#askToResume(id);
  }

  /** The actor has ended. The tunnels stay in the record and in the guest, for the next one. */
  close(): void {
    this.#isClosed = true;
    this.#stopTicking();
    for (const relay of this.#relays.values()) relay.stop();
    for (const request of this.#requests.all) this.#requests.answer(request, 'again');
  }

  async #removeStoppedRelays(): Promise<void> {
    for (const [id, relay] of this.#relays) {
      if (relay.isRelaying) continue;
      const ending = relay.ending ?? (relay.keepsPositions ? undefined : { reason: 'stopped' });
      if (ending) await this.#end(id, ending);
      this.#relays.delete(id);
    }
  }

  async #attachRecorded(): Promise<void> {
    for (const tunnel of this.#recorded) {
      const { guest } = this.deps.machine;
      if (!guest || this.#relays.has(tunnel.id)) continue;
      if (guest.tunnels.keepsPositions) {
        this.#attach(tunnel, guest);
        if (!this.#requests.isAwaited(tunnel.id)) this.#askToResume(tunnel.id);
      } else await this.#end(tunnel.id, { reason: 'stopped' });
    }
  }

  #attach(tunnel: OpenTunnel, guest: Guest): void {
    const { activity, bus, doorbell, record } = this.deps;
    const onHoldEnded = (): void => {
      activity.worked();
      if (this.#wasSeenHeld) doorbell.ring();
    };
    const deps = {
      activity,
      bus,
      doorbell,
      vm: record.name,
      onHoldEnded,
      callLog: new CallLog(this.deps, tunnel),
    };
    this.#relays.set(tunnel.id, new Relay(deps, tunnel, guest.tunnels));
  }

  /** The record goes first. If the worker dies between the two, the next one has the guest drop the tunnel. */
  async #end(id: string, ending: TunnelEnding): Promise<void> {
    const { record } = this.deps;
    const ended = this.current.filter((tunnel) => tunnel.id === id);
    if (ended.length === 0) return;
    await record.write(tunnelsEnded(record.vm, ended, ending));
    this.#relays.get(id)?.drop();
    this.#relays.delete(id);
    if (ending.reason !== 'closed') this.#askToResume(id);
    await record.publish();
  }

  /** Gives undefined if the request must go on waiting. */
  async #answer(request: AttributedRequest): Promise<TunnelAnswer | undefined> {
    const { record, machine } = this.deps;
    const answer = answerFromRecord(record.name, record.value, request);
    if (answer) return answer === 'no VM' ? unknownVm(record.name) : answer;
    if (request.op === 'close') {
      this.#relays.get(request.id)?.end('closed');
      await this.#end(request.id, { reason: 'closed' });
      return 'closed';
    }
    if (machine.status === 'none') return needsMachine(request) ? undefined : 'asleep';
    // The tunnel of a client that has given up is not opened.
    if (!this.#requests.isAwaited(request.id)) return undefined;
    try {
      if (request.op === 'open' && !this.#recorded.some(({ id }) => id === request.id))
        await this.#open(request);
      return this.#readyIfRelayed(request);
    } catch (error) {
      record.rethrowIfFatal(error);
      if (error instanceof TorporError) return error;
      throw error;
    }
  }

  async #open(request: Extract<AttributedRequest, { op: 'open' }>): Promise<void> {
    const { activity, machine, messages, record, stopping } = this.deps;
    const mayWait = performance.now() < activity.activeAtMs + REPLAY_WAIT_MS;
    if (stopping.aborted || (mayWait && (await messages.isReplaying()))) return;
    if (!(await isUpToDate(this.deps, 'awake'))) return;
    if (this.#recorded.length >= (request.link ? LIMITS.linkTunnels : LIMITS.tunnels))
      await this.#endAbandoned();
    await record.commit(tunnelOpened(record.name, record.vm, request));
    const tunnel = this.#recorded.at(-1);
    if (tunnel && machine.guest) this.#attach(tunnel, machine.guest);
  }

  /** A VM that is never awake for long has not had the time to find out which clients have gone. */
  async #endAbandoned(): Promise<void> {
    const probes = [...this.#relays.values()].map(async (relay) => {
      if (!(await relay.hasSubscriber())) relay.end('abandoned');
    });
    await Promise.all(probes);
    await this.#removeStoppedRelays();
  }

  #readyIfRelayed(request: AttributedRequest): 'ready' | undefined {
    const relay = this.#relays.get(request.id);
    if (request.op === 'close' || !relay?.isRelaying) return undefined;
    if (needsMachine(request)) relay.expectWork();
    return 'ready';
  }

  async #admitChanges(): Promise<void> {
    const { activity, record } = this.deps;
    for (const { id, isChanging } of this.#recorded) {
      const relay = this.#relays.get(id);
      if (!relay || !(isChanging || relay.hasWaitingChange)) continue;
      if (!isChanging) await record.commit(tunnelChanging(record.vm, relay.state));
      relay.allowChanges();
      activity.stillWorking();
      relay.repeatChange();
    }
  }

  #askToResume(id: string): void {
    this.deps.bus.tunnels.askToResume(this.deps.record.name, id);
  }

  #tick(): void {
    if (this.deps.bus.isUsable) for (const relay of this.#relays.values()) relay.tick();
  }

  #stopTicking(): void {
    clearInterval(this.#ticker);
    this.#ticker = undefined;
  }
}
