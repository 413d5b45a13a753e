import { mkdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { busFileIn } from '../../src/bus/address.js';
import { writeDurably } from '../extents/files.js';
import { lockFile } from '../journal/lock.js';
import type { HostOptions } from '../worker/host-options.js';
import { type Host, startHost } from '../worker/host.js';
import { provideNatsServer } from './nats-program.js';
import { type NatsServer, PortInUseError, startNatsServer } from './nats-server.js';
import { readServerFile, writeServerFile } from './server-file.js';

interface StackOptions extends Omit<HostOptions, 'url'> {
  port?: number | undefined;
}

export interface Stack extends Host {
  url: string;
}

/** A private bus and one host, with all their data in one folder. */
export async function startStack({ port, ...options }: StackOptions): Promise<Stack> {
  const dataDir = resolve(options.dataDir);
  await mkdir(dataDir, { recursive: true, mode: 0o700 });
  // Taken first: two servers on one folder would damage it.
  const unlock = lockFile(
    join(dataDir, 'up.lock'),
    `Torpor is already running in ${dataDir}. Use that one, or stop it first.`,
  );
  let server: NatsServer | undefined;
  let closing = false;
  const close = async (): Promise<void> => {
    closing = true;
    await server?.stop();
    unlock();
  };
  const keepRunning = async (): Promise<void> => {
    for (let reason = await server?.exited; !closing; reason = await server.exited) {
      options.log.error(`nats-server ended (${reason ?? ''}), and is started again.`);
      server = await startBus(dataDir, Number(new URL(server?.url ?? '').port));
    }
  };
  try {
    await provideNatsServer(options.progress, options.signal);
    server = await startBus(dataDir, port);
    const { url } = server;
    keepRunning().catch((error: unknown) => {
      options.log.error({ err: error }, 'The bus stays down. Stop Torpor and start it again.');
    });
    const host = await startHost({
      ...options,
      url,
      environment: {},
      ownsBus: true,
      dataDir: join(dataDir, 'host'),
      configDir: dataDir,
      store: options.store ?? join(dataDir, 'store'),
    });
    return { ...host, url, stopped: host.stopped.finally(close) };
  } catch (error) {
    await close();
    throw error;
  }
}

export async function writeBusFile(folder: string, url: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await writeDurably(busFileIn(folder), `${JSON.stringify({ format: 1, url })}\n`);
}

/** The address stays the same from run to run where it can, so that clients reconnect. */
async function startBus(dataDir: string, port: number | undefined): Promise<NatsServer> {
  const folder = join(dataDir, 'bus');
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
