import { EventEmitter, once, setMaxListeners } from 'node:events';
import { setImmediate, setTimeout } from 'node:timers/promises';
import {
  jetstream,
  JetStreamApiError,
  type JetStreamClient,
  type JetStreamManager,
  jetstreamManager,
} from '@nats-io/jetstream';
import { errors, type NatsConnection } from '@nats-io/transport-node';
import { messageOf, TorporError } from '../../schemas/errors.js';
import { parseAddress } from './connection/address.js';
import { accessOptions, type Credentials } from './connection/credentials.js';
import { dial } from './connection/dial.js';
import { isDiskFull, isSilentForFullDisk } from './connection/full-disk.js';
import { NotStoredError, type Streams, withTrueReceipts } from './connection/receipts.js';
import { asDenial, remedyForRefusal } from './connection/refusals.js';

const CALL_TIMEOUT_MS = 5000;
const RETRY_MS = 250;
/** Of a client, and of a host that is stopping. */
const PATIENCE_MS = 10_000;
/** An election takes up to 9 s, and can need a second round. */
const CLUSTER_PATIENCE_MS = 25_000;

/** JetStream's numbers for the errors that we tell apart. */
export const JETSTREAM_ERROR = {
  noPeers: 10005,
  consumerNameInUse: 10013,
  consumerNotFound: 10014,
  noResources: 10023,
  noMessage: 10037,
  sequenceNotFound: 10043,
  noStorage: 10047,
  messageTooLarge: 10054,
  deleteFailed: 10057,
  streamNameInUse: 10058,
  streamNotFound: 10059,
  wrongSequence: 10071,
  notClustered: 10074,
  storeFailed: 10077,
  streamOffline: 10118,
  consumerExists: 10148,
  duplicateInFlight: 10158,
  /** Not a verdict: an earlier write to the subject, which may be our own, is still being replicated. */
  wrongSequenceInCluster: 10164,
  tooManyRequests: 10167,
} as const;

export function isJetStreamError(
  error: unknown,
  ...names: (keyof typeof JETSTREAM_ERROR)[]
): error is JetStreamApiError {
  return error instanceof JetStreamApiError && names.some((name) => JETSTREAM_ERROR[name] === error.code);
}

/** The stream is at one of its limits. A full disk has the same code, and is left to `Bus.call`. */
export function isStreamFull(error: unknown): error is JetStreamApiError {
  return isJetStreamError(error, 'storeFailed') && !isDiskFull(error);
}

export function isNoResponders(error: unknown): boolean {
  return error instanceof errors.RequestError && error.isNoResponders();
}

export interface BusOptions {
  url: string;
  name: string;
  credentials?: Credentials;
  /** Has the defaults of the credentials. It is the process's, unless the bus is a private one. */
  environment?: NodeJS.ProcessEnv;
  /** Makes this a host's connection: it waits for the bus for as long as it takes, and says so here. */
  onTrouble?: (message: string) => void;
  /** Ends a host's wait for the first connection. */
  signal?: AbortSignal;
  /** For one try at a call. A silent server is left after a few times this. */
  timeoutMs?: number;
  /** While this is false, calls wait as they do in an outage. */
  mayCall?: () => boolean;
}

/** The clients that a `Bus` works through. */
interface Connection {
  nc: NatsConnection;
  js: JetStreamClient;
  jsm: JetStreamManager;
  servers: string[];
}

/** A connection that comes back after an outage. */
export class Bus extends EventEmitter<{ reconnect: [] }> {
  readonly nc: NatsConnection;
  /** As they were named to us, each `host:port`. */
  readonly servers: string[];
  readonly js: Streams;
  readonly jsm: JetStreamManager;
  readonly #onTrouble: BusOptions['onTrouble'];
  readonly #mayCall: () => boolean;
  readonly #closing = new AbortController();
  #connected = true;
  #givingUp = false;

  constructor(
    { nc, js, jsm, servers }: Connection,
    { onTrouble, mayCall = () => true }: Pick<BusOptions, 'onTrouble' | 'mayCall'>,
  ) {
    super();
    this.nc = nc;
    this.servers = servers;
    this.js = withTrueReceipts(js);
    this.#mayCall = mayCall;
    this.jsm = jsm;
    this.#onTrouble = onTrouble;
    // Every waiting call listens to both.
    this.setMaxListeners(0);
    setMaxListeners(0, this.#closing.signal);
    void this.#watch();
  }

  static async connect(options: BusOptions): Promise<Bus> {
    const { url, name, onTrouble, signal, timeoutMs: timeout = CALL_TIMEOUT_MS } = options;
    const address = parseAddress(url);
    const access = accessOptions(address, options.credentials ?? {}, options.environment ?? process.env);
    const where = address.servers.join(', ');
    for (let attempt = 0; ; attempt++) {
      try {
        const patience = {
          maxReconnectAttempts: -1,
          reconnectTimeWait: RETRY_MS,
          reconnectJitterTLS: RETRY_MS,
          pingInterval: timeout,
          timeout: CALL_TIMEOUT_MS,
        };
        const nc = await dial({
          ...access,
          ...patience,
          name,
          noAsyncTraces: true,
          ignoreAuthErrorAbort: true,
        });
        if (nc.info?.jetstream !== true) {
          await nc.close();
          throw new TorporError(
            'unsupported',
            `The bus at ${where} has no JetStream. Start nats-server with "-js -sd FOLDER".`,
          );
        }
        const jsm = await jetstreamManager(nc, { checkAPI: false, timeout });
        return new Bus({ nc, js: jetstream(nc, { timeout }), jsm, servers: address.servers }, options);
      } catch (error) {
        if (error instanceof TorporError) throw error;
        const refused = remedyForRefusal(error);
        const remedy = refused ?? 'Start it with "torpor up", or check NATS_URL.';
        // OpenSSL puts its own source file and line around the reason.
        const reason = /:SSL routines:[^:]*:([^:]+)/.exec(messageOf(error))?.[1] ?? messageOf(error);
        const message = `Cannot connect to the bus at ${where} (${reason || 'connection refused'}). ${remedy}`;
        if (!onTrouble || refused) throw new TorporError('bus_unavailable', message, { cause: error });
        if (attempt === 0) onTrouble(message);
        await setTimeout(RETRY_MS, undefined, { signal });
      }
    }
  }

  get isCluster(): boolean {
    return Boolean(this.nc.info?.cluster);
  }

  get isConnected(): boolean {
    return this.#connected && !this.closed.aborted;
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
        if (!this.#onTrouble && (isDiskFull(error) || (await isSilentForFullDisk(this.nc, error)))) {
          const message = "The bus's disk is full. Free some space there and try again.";
          throw new TorporError('disk_full', message, { cause: error });
        }
        if (!this.#mayPass(error)) throw explain(error);
        if (performance.now() > deadline && (!this.#onTrouble || this.#givingUp)) {
          if (this.#givingUp) await this.close();
          const message =
            this.isCluster && (isUnanswered(error) || error instanceof NotStoredError)
              ? 'No stream answers. Check that most servers of the bus are running, and that a host has set it up. After an upgrade, run "torpor migrate".'
              : `The bus does not answer (${messageOf(error)}). Check that nats-server is running.`;
          throw new TorporError('bus_unavailable', message, { cause: error });
        }
        if (attempt % 100 === 0 && this.#connected && this.#mayCall())
          this.#onTrouble?.(
            `A call to the bus failed and is tried again: ${isUnanswered(error) ? 'no stream answers' : messageOf(error)}`,
          );
        await setTimeout(RETRY_MS);
      }
    }
  }

  /** For a host that is stopping: from now on, a call that keeps failing closes the connection. */
  stopWaiting(): void {
    this.#givingUp = true;
  }

  async close(): Promise<void> {
    this.#closing.abort(new TorporError('bus_unavailable', 'The connection to the bus was closed.'));
    // The client drops its socket's error handler as it closes. A write that has just failed, because the server
    // hung up, must report first, or its error would be uncaught and end the process.
    await setImmediate();
    await this.nc.close();
  }

  async #untilReconnected(): Promise<void> {
    await once(this, 'reconnect', { signal: AbortSignal.timeout(1000) }).catch(() => {
      throw new errors.ConnectionError('disconnected');
    });
  }

  #mayPass(error: unknown): boolean {
    if (error instanceof errors.TimeoutError || error instanceof errors.ConnectionError) return true;
    if (error instanceof NotStoredError) return true;
    if (isDiskFull(error)) return true;
    if (
      isJetStreamError(
        error,
        'duplicateInFlight',
        'wrongSequenceInCluster',
        'streamOffline',
        'tooManyRequests',
      )
    )
      return true;
    // A stream that is choosing a leader looks like one that does not exist.
    if (this.isCluster && isUnanswered(error)) return true;
    if (isNotSetUp(error) || isJetStreamError(error, 'storeFailed')) return this.#onTrouble !== undefined;
    return (
      error instanceof errors.RequestError || (error instanceof JetStreamApiError && error.status === 503)
    );
  }

  async #watch(): Promise<void> {
    for await (const status of this.nc.status()) {
      if (status.type === 'disconnect') {
        this.#connected = false;
        this.#onTrouble?.('The bus is away. VMs keep their state, and work goes on when it is back.');
      } else if (status.type === 'reconnect') {
        this.#connected = true;
        this.emit('reconnect');
      } else if (status.type === 'error') {
        const { error } = status;
        const report = `The bus reports: ${error.message}. ${remedyForRefusal(error) ?? ''}`.trim();
        this.#onTrouble?.(asDenial(error)?.message ?? report);
      }
    }
    await this.close();
  }
}

/** The client words a publish that no stream takes as "jetstream is not enabled". */
function isUnanswered(error: unknown): boolean {
  return error instanceof Error && error.name === 'JetStreamNotEnabled';
}

function isNotSetUp(error: unknown): boolean {
  return isJetStreamError(error, 'streamNotFound') || isUnanswered(error);
}

function explain(error: unknown): unknown {
  if (!isNotSetUp(error)) return error;
  return new TorporError(
    'no_host',
    'No host has set up this bus yet. Run "torpor up" or "torpor host", or after an upgrade "torpor migrate".',
    { cause: error },
  );
}
