import { mkdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { busFileIn } from '../../../src/bus/connection/address.js';
import { writeDurably } from '../../snapshots/extents/files.js';
import { lockFile } from '../../worker/database/lock.js';
import type { HostOptions } from '../../worker/startup/host-options.js';
import { type Host, startHost } from '../../worker/startup/host.js';
import { type RestartingServer, startRestartingServer } from './restarting-server.js';
import { provideNatsServer } from './nats-program.js';

type StackOptions = Omit<HostOptions, 'url'> & { port?: number | undefined };

export interface Stack extends Host {
  url: string;
}

/** Starts what `torpor up` runs: a private bus and one host, with all their data in one folder. */
export async function startStack({ port, ...options }: StackOptions): Promise<Stack> {
  const dataDir = resolve(options.dataDir);
  await mkdir(dataDir, { recursive: true, mode: 0o700 });
  const conflict = `Torpor is already running in ${dataDir}. Use that one, or stop it first.`;
  // The lock is taken first, because two servers on one folder would damage it.
  const unlock = lockFile(join(dataDir, 'up.lock'), conflict);
  let server: RestartingServer | undefined;
  const close = async (): Promise<void> => {
    await server?.stop();
    unlock();
  };
  try {
    await provideNatsServer(options.progress, options.signal);
    server = await startRestartingServer(join(dataDir, 'bus'), port, options.log);
    const { url } = server;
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

/** Saves the bus's URL where clients on this machine look for it. */
export async function writeBusFile(folder: string, url: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await writeDurably(busFileIn(folder), `${JSON.stringify({ format: 1, url })}\n`);
}
