import { EventEmitter, once, setMaxListeners } from 'node:events';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { JetStreamApiError, type JetStreamManager } from '@nats-io/jetstream';
import { errors, type NatsConnection } from '@nats-io/transport-node';
import pTimeout from 'p-timeout';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { Signer } from '../senders/signer.js';
import { isJetStreamError, isUnanswered } from './errors.js';
import { busDiskFull, isDiskFull, isSilentForFullDisk } from './full-disk.js';
import { type BusOptions, type Clients, RETRY_MS } from './open.js';
import { type JetStreamWriter, NotStoredError, withTrueReceipts } from './receipts.js';
import { asDenial, remedyForRefusal } from './refusals.js';

/** How long a client, or a host that is stopping, keeps retrying a call. */
const PATIENCE_MS = 10_000;
/** A client of a cluster waits longer: an election takes up to 9 s, and can need a second round. */
const CLUSTER_PATIENCE_MS = 25_000;
const FLUSH_MS = 5000;

/** A connection to NATS that comes back after an outage, and retries the calls that the outage broke. */
export class Connection extends EventEmitter<{
  reconnect: [];
  denied: [subject: string, denial: TorporError];
}> {
  readonly nc: NatsConnection;
  /** The servers that the URL names, each as `host:port`. */
  readonly servers: string[];
  /** The name that this connection logged in with, if it used a password. */
  readonly user: string | undefined;
  readonly js: JetStreamWriter;
  readonly jsm: JetStreamManager;
  readonly signer: Signer;
  /** Only a host's connection has one, so its presence also means "wait for the bus without a limit". */
  readonly #onTrouble: BusOptions['onTrouble'];
  readonly #mayCall: () => boolean;
  readonly #closing = new AbortController();
  #connected = true;
  /** Whether the host has begun to stop. See `stopWaiting`. */
  #givingUp = false;

  constructor({ nc, js, jsm, servers, user }: Clients, options: Pick<BusOptions, 'onTrouble' | 'mayCall'>) {
    super();
    this.nc = nc;
    this.servers = servers;
    this.user = user;
    this.js = withTrueReceipts(js);
    this.jsm = jsm;
    this.signer = new Signer({ nc, js: this.js, user });
    this.#onTrouble = options.onTrouble;
    this.#mayCall = options.mayCall ?? (() => true);
    // Every waiting call listens both for a reconnect and for the close.
    this.setMaxListeners(0);
    setMaxListeners(0, this.#closing.signal);
    void this.#watch();
  }

  get isCluster(): boolean {
    return Boolean(this.nc.info?.cluster);
  }

  get isConnected(): boolean {
    return this.#connected && !this.closed.aborted;
  }

  /** Whether a message may be sent now: the bus is there, and a host's lease has not run out. */
  get isUsable(): boolean {
    return this.isConnected && this.#mayCall();
  }

  /** Aborted once the connection is closed for good. */
  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  /**
   * Makes a JetStream call, and makes it again after an outage. A call that timed out may have landed,
   * so `work` must be safe to repeat. A host also waits out a stream or a disk that is full.
   */
  async call<T>(work: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    const deadline =
      performance.now() + (this.isCluster && !this.#givingUp ? CLUSTER_PATIENCE_MS : PATIENCE_MS);
    for (let attempt = 0; ; attempt++) {
      this.closed.throwIfAborted();
      signal?.throwIfAborted();
      try {
        if (!this.#connected) await this.#untilReconnected();
        if (!this.#mayCall()) throw new errors.ConnectionError("the host's lease has ended");
        return await work();
      } catch (error) {
        this.closed.throwIfAborted();
        const denial = asDenial(error);
        if (denial) throw denial;
        const isFull = isDiskFull(error);
        if (!this.#onTrouble && (isFull || (await isSilentForFullDisk(this.nc, error))))
          throw busDiskFull(error);
        if (!isFull && !this.#isTransient(error)) throw isNotSetUp(error) ? notSetUp(error) : error;
        if (performance.now() > deadline && (!this.#onTrouble || this.#givingUp)) {
          if (this.#givingUp) await this.close();
          const message =
            this.isCluster && (isUnanswered(error) || error instanceof NotStoredError)
              ? 'No stream answers. Check that most servers of the bus are running, and that a host has set it up. After an upgrade, run "torpor migrate".'
              : `The bus does not answer (${messageOf(error)}). Check that nats-server is running.`;
          throw new TorporError('bus_unavailable', message, { cause: error });
        }
        const reason = isUnanswered(error) ? 'no stream answers' : messageOf(error);
        // Report the first failure and every 100th, so that a long outage does not flood the log.
        if (attempt % 100 === 0 && this.#connected && this.#mayCall())
          this.#onTrouble?.(`A call to the bus failed and is tried again: ${reason}`);
        await setTimeout(RETRY_MS);
      }
    }
  }

  /** Waits until the server has what was sent so far. It gives up quietly if the bus is away, or silent for `FLUSH_MS`. */
  async flush(): Promise<void> {
    if (this.isConnected) await pTimeout(this.nc.flush(), { milliseconds: FLUSH_MS }).catch(() => undefined);
  }

  /** A host calls this when it begins to stop. From then on, a call that keeps failing closes the connection. */
  stopWaiting(): void {
    this.#givingUp = true;
  }

  async close(): Promise<void> {
    this.#closing.abort(new TorporError('bus_unavailable', 'The connection to the bus was closed.'));
    // The NATS client drops its socket's error handler as it closes. A write that has just failed, because the
    // server hung up, must report first, or its error would be uncaught and end the process.
    await setImmediate();
    await this.nc.close();
  }

  async #untilReconnected(): Promise<void> {
    await once(this, 'reconnect', { signal: AbortSignal.timeout(1000) }).catch(() => {
      throw new errors.ConnectionError('disconnected');
    });
  }

  #isTransient(error: unknown): boolean {
    if (error instanceof errors.TimeoutError || error instanceof errors.ConnectionError) return true;
    if (error instanceof errors.RequestError || error instanceof NotStoredError) return true;
    if (isJetStreamError(error, 'duplicateInFlight', 'wrongSequenceInCluster')) return true;
    if (isJetStreamError(error, 'streamOffline', 'tooManyRequests')) return true;
    // A stream that is choosing a leader looks like one that does not exist.
    if (this.isCluster && isUnanswered(error)) return true;
    if (isNotSetUp(error) || isJetStreamError(error, 'storeFailed')) return this.#onTrouble !== undefined;
    return error instanceof JetStreamApiError && error.status === 503;
  }

  async #watch(): Promise<void> {
    for await (const status of this.nc.status()) {
      if (status.type === 'disconnect') {
        this.#connected = false;
        this.#onTrouble?.('The bus is away. VMs keep their state, and work goes on when it is back.');
      } else if (status.type === 'reconnect') {
        this.#connected = true;
        this.signer.forgetKeys();
        this.emit('reconnect');
      } else if (status.type === 'error') {
        const { error } = status;
        const report = `The bus reports: ${error.message}. ${remedyForRefusal(error) ?? ''}`.trim();
        const denial = asDenial(error);
        this.#onTrouble?.(denial?.message ?? report);
        if (denial && error instanceof errors.PermissionViolationError)
          this.emit('denied', error.subject, denial);
      }
    }
    await this.close();
  }
}

function isNotSetUp(error: unknown): boolean {
  return isJetStreamError(error, 'streamNotFound') || isUnanswered(error);
}

function notSetUp(cause: unknown): TorporError {
  const remedy = 'Run "torpor up" or "torpor host", or after an upgrade "torpor migrate".';
  return new TorporError('no_host', `No host has set up this bus yet. ${remedy}`, { cause });
}
