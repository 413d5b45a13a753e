// Compiles map-pages.c (the "mapper") into the host's build cache, preloads it into QEMU, and sends it requests.
import { link, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { fileURLToPath } from 'node:url';
import pTimeout from 'p-timeout';
import { TorporError } from '../../../schemas/errors.js';
import { cached, digestOf } from '../../image/cache.js';
import { run } from '../../programs/run.js';
import { isAccessible } from '../../programs/search.js';
import { allOrFirstError } from '../../snapshots/extents/concurrency.js';
import { remove } from '../../snapshots/extents/files.js';
import type { Layer } from '../../snapshots/extents/layers.js';
import type { VmmProcess } from '../vmm-process.js';
import { FILE } from './files.js';

const SOURCE = fileURLToPath(new URL('./map-pages.c', import.meta.url));
const TIMEOUT_MS = 30_000;
const REQUEST = { map: 'm', track: 't', nothing: '.' } as const;

export async function compileMapPages(): Promise<string> {
  const folder = await cached('mapper', digestOf(await readFile(SOURCE, 'utf8')), async (built) => {
    await run('gcc', ['-shared', '-fPIC', '-pthread', '-O2', '-o', join(built, FILE.mapper), SOURCE]);
  });
  return join(folder, FILE.mapper);
}

/** Returns the prefix for QEMU's command line that preloads the library. */
export async function preload(folder: string, mapper: string): Promise<string[]> {
  await symlink(mapper, join(folder, FILE.mapper));
  return ['env', `LD_PRELOAD=./${FILE.mapper}`];
}

/** The library in one QEMU. */
export class Mapper {
  private constructor(private readonly vmm: VmmProcess) {}

  /** Call once QEMU answers. Undefined for a static QEMU, which does not load the library. */
  static async find(vmm: VmmProcess): Promise<Mapper | undefined> {
    return (await isAccessible(join(vmm.folder, FILE.mapperSocket))) ? new Mapper(vmm) : undefined;
  }

  /** Maps a snapshot's layers into an empty QEMU. The request goes over descriptor 3, which is open already. */
  async load(layers: Layer[]): Promise<void> {
    const { socket } = this.vmm.process;
    if (!socket) throw new Error('A QEMU that was adopted cannot load a snapshot.');
    await this.#list(layers);
    await this.#ask(socket, REQUEST.map);
  }

  /** Replaces pages of a paused guest with the layers' pages, which must be the same. The guest's copies are freed. */
  async remap(layers: Layer[]): Promise<void> {
    // An earlier worker may have left links that it never asked to have mapped.
    await Promise.all(layers.map((_, index) => remove(this.#linkOf(index))));
    await this.#list(layers);
    await this.#request('map').catch(async (error: unknown) => {
      // The library might still do it later, and so undo the guest's next writes.
      await this.vmm.process.kill();
      throw error;
    });
  }

  /** Returns whether the kernel now tracks writes to the guest's memory. */
  trackWrites(): Promise<boolean> {
    return this.#request('track');
  }

  /** Returns once the library has finished any request of an earlier worker. */
  async untilIdle(): Promise<void> {
    await this.#request('nothing');
  }

  #linkOf(index: number): string {
    return join(this.vmm.folder, `${FILE.savedMemory}-${index}`);
  }

  async #list(layers: Layer[]): Promise<void> {
    const entries = layers.flatMap(({ moves }, index) => moves.flatMap((move) => [index, ...move]));
    await allOrFirstError([
      writeFile(join(this.vmm.folder, FILE.toMap), BigUint64Array.from(entries, BigInt)),
      ...layers.map(({ file }, index) => link(file, this.#linkOf(index))),
    ]);
  }

  async #request(name: keyof typeof REQUEST): Promise<boolean> {
    const socket = await this.vmm.connect(FILE.mapperSocket);
    return (await this.#ask(socket, REQUEST[name]).finally(() => socket.destroy())) === 'y';
  }

  async #ask(socket: Duplex, request: string): Promise<string> {
    const answered = new Promise<string | undefined>((resolve) => {
      socket.once('data', (data: Buffer) => resolve(data.toString())).once('close', () => resolve(undefined));
      if (socket.destroyed) resolve(undefined);
    });
    socket.write(request);
    const fallback = (): never => {
      const message = `QEMU did not answer within ${TIMEOUT_MS / 1000} s. It may be overloaded or hung.`;
      throw new TorporError('timeout', message);
    };
    const answer = await pTimeout(answered, { milliseconds: TIMEOUT_MS, fallback });
    if (answer !== undefined) return answer;
    const message = `The guest's memory could not be mapped: ${await this.vmm.failureReason()}`;
    throw new TorporError('machine_failed', message);
  }
}
