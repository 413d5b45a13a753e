// Keeps the private nats-server running, at one address, through its crashes and through a full disk.
import { setTimeout } from 'node:timers/promises';
import type { Logger } from 'pino';
import { messageOf } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { Bus } from '../../../src/bus/bus.js';
import { sayDiskIsFull } from '../../../src/bus/connection/full-disk.js';
import { freeBytesIn } from '../../snapshots/extents/files.js';
import { type NatsServer, PortInUseError, SERVER_ROOM_BYTES, startNatsServer } from './nats-server.js';
import { readServerFile, writeServerFile } from './server-file.js';

const POLL_MS = 500;
/** With less than this free, a write of the server's may have failed without a word in its log. */
const FULL_BYTES = MIB;

export interface KeptServer {
  url: string;
  stop(): Promise<void>;
}

export async function keepServer(folder: string, port: number | undefined, log: Logger): Promise<KeptServer> {
  const first = await startFirst(folder, port);
  const { password, port: usedPort } = new URL(first.url);
  const stopping = new AbortController();
  const pause = (): Promise<boolean> =>
    setTimeout(POLL_MS, true, { signal: stopping.signal }).catch(() => false);

  /** Returns once the server has ended, is to end, or must be started again. */
  const watch = async (server: NatsServer): Promise<void> => {
    let lastWords: string | undefined;
    void server.exited.then((words) => (lastWords = words));
    let wasFull = false;
    let fullDiskResponder: Bus | undefined;
    while ((await pause()) && lastWords === undefined) {
      // A folder that cannot be measured is not known to be full.
      const freeBytes = await freeBytesIn(folder).catch(() => Infinity);
      if (!wasFull && (freeBytes < FULL_BYTES || server.hasMetFullDisk())) {
        wasFull = true;
        log.error(`The disk of ${folder} is full. Free some space there, and work goes on by itself.`);
        fullDiskResponder = await Bus.connect({ url: server.url, name: 'torpor up', environment: {} }).catch(
          () => undefined,
        );
        if (fullDiskResponder) sayDiskIsFull(fullDiskResponder.nc);
      }
      // After a failed write, nats-server 2.15 refuses the stream's later writes too, until it is started again.
      if (wasFull && freeBytes >= SERVER_ROOM_BYTES) {
        log.warn('The disk has room again, and nats-server is started again.');
        break;
      }
    }
    await fullDiskResponder?.close();
    if (lastWords !== undefined) log.error(`nats-server ended (${lastWords}), and is started again.`);
  };

  const restart = async (): Promise<NatsServer | undefined> => {
    let told: string | undefined;
    for (let goesOn = !stopping.signal.aborted; goesOn; goesOn = await pause()) {
      try {
        const server = await startNatsServer({ folder, password, port: Number(usedPort) });
        log.warn('nats-server is running again.');
        return server;
      } catch (error) {
        if (messageOf(error) !== told) log.error({ err: error }, 'The bus stays down until this is mended:');
        told = messageOf(error);
      }
    }
    return undefined;
  };

  const stopped = (async (): Promise<void> => {
    for (let server: NatsServer | undefined = first; server; server = await restart()) {
      await watch(server);
      await server.stop();
    }
  })();
  return {
    url: first.url,
    stop() {
      stopping.abort();
      return stopped;
    },
  };
}

/** The address stays the same from run to run where it can, so that clients reconnect. */
async function startFirst(folder: string, port: number | undefined): Promise<NatsServer> {
  const earlier = await readServerFile(folder);
  const settings = { folder, password: earlier?.password };
  const server = await startNatsServer({
    ...settings,
    port: port ?? (earlier && Number(earlier.port)),
  }).catch((error: unknown) => {
    if (port !== undefined || !(error instanceof PortInUseError)) throw error;
    return startNatsServer({ ...settings, port: undefined });
  });
  await writeServerFile(folder, server.url).catch(async (error: unknown) => {
    await server.stop();
    throw error;
  });
  return server;
}
