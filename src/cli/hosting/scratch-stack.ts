// A throw-away installation, for the demo and the benchmark.
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Stack } from '../../../hosts/tools/local/stack.js';
import { Bus } from '../../bus/bus.js';
import { Torpor } from '../../client/client.js';
import { interruption } from '../interrupt.js';
import { Progress } from '../output/progress.js';
import { plainLogger, requireHostPrograms } from './host.js';

export interface ScratchStack {
  client: Torpor;
  stack: Stack;
  folder: string;
  /** Aborted by Ctrl-C. */
  signal: AbortSignal;
}

/**
 * Runs `use` with a private bus and host, whose folder and VMs are removed afterwards. It first installs any missing
 * system packages with apt-get, and those stay.
 */
export async function withScratchStack<T>(use: (scratch: ScratchStack) => Promise<T>): Promise<T> {
  await requireHostPrograms({ fix: true });
  const { startStack } = await import('../../../hosts/tools/local/stack.js');
  const signal = interruption('Cleaning up.', { mustFinish: true });
  // /tmp is often in memory, and the template is large.
  const folder = await mkdtemp(join(process.env.TMPDIR ? tmpdir() : '/var/tmp', 'torpor-'));
  const stop = new AbortController();
  const progress = new Progress();
  // Ctrl-C stops the host only while it starts. Later the host must keep running, so that it can delete the VMs.
  const interruptStart = (): void => stop.abort();
  signal.addEventListener('abort', interruptStart);
  let stack: Stack | undefined;
  let client: Torpor | undefined;
  try {
    signal.throwIfAborted();
    const log = await plainLogger();
    stack = await startStack({ dataDir: folder, log, progress: progress.step, signal: stop.signal });
    signal.removeEventListener('abort', interruptStart);
    progress.done();
    // The empty environment keeps NATS credentials that are meant for another bus out of this connection.
    client = new Torpor(await Bus.connect({ url: stack.url, name: 'torpor client', environment: {} }));
    return await use({ client, stack, folder, signal });
  } catch (error) {
    signal.throwIfAborted();
    throw error;
  } finally {
    progress.done();
    if (client) await deleteVmsAndClose(client);
    stop.abort();
    await stack?.stopped;
    await rm(folder, { recursive: true, force: true });
  }
}

/** Deleting is quicker than the hibernation that stopping the host would do. Stopping still ends any VM that is missed here. */
async function deleteVmsAndClose(client: Torpor): Promise<void> {
  const vms = await client.list().catch(() => []);
  await Promise.allSettled(vms.map(({ name }) => client.delete(name, { wait: '30s' })));
  await client.close();
}

/** The source of one of the example agents. */
export function readExample(file: string): Promise<string> {
  return readFile(new URL(`../../../../examples/${file}`, import.meta.url), 'utf8');
}
