// Has a host build a template, and sends it the files.
import { randomUUID } from 'node:crypto';
import { resolve } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { BUILD_LIMITS } from '../../../schemas/config/template.js';
import type { BuildNews, BuildRequest, BuildResponse } from '../../../schemas/config/template.js';
import type { Template } from '../../../schemas/values/views.js';
import type { Bus } from '../../bus/bus.js';
import { packFiles } from './pack.js';
import { listFiles, openArchive, readTemplateFile } from './template-files.js';

/** How long a host may stay silent. A host gives up on a silent client after the same time. */
const MAX_SILENCE_MS = 30_000;
const RETRY_MS = 500;

export interface BuildOptions {
  /** Receives each step, and the output of the setup script and the agent. */
  onProgress?: ((news: BuildNews) => void) | undefined;
  /** Stops the build. */
  signal?: AbortSignal | undefined;
}

export async function buildTemplate(
  bus: Pick<Bus, 'live' | 'sender'>,
  path: string,
  { onProgress, signal }: BuildOptions,
): Promise<Template> {
  const { template, folder } = await readTemplateFile(path);
  const entries = await listFiles(template.files ?? {}, folder);
  const archivePath = template.base?.archive;
  const archive = archivePath === undefined ? undefined : await openArchive(resolve(folder, archivePath));
  const id = randomUUID();
  const opening = bus.live.openBuild().requestAs(bus.sender, { id, template });
  const { host } = await opening.catch((error: unknown) => {
    if (!hasCode(error, 'no_host')) throw error;
    throw new TorporError('no_host', 'A build needs a host. Run "torpor up" or "torpor host".');
  });
  const build = bus.live.build(id);
  const requestBuild = async (body: BuildRequest): Promise<BuildResponse> => {
    for (const deadlineMs = performance.now() + MAX_SILENCE_MS; ;) {
      signal?.throwIfAborted();
      try {
        return await build.request(body);
      } catch (error) {
        if (!hasCode(error, 'no_host', 'timeout')) throw error;
        if (performance.now() > deadlineMs)
          throw new TorporError(
            'no_host',
            `${host} stopped answering. See with "torpor template ls" whether the build had ended, and else build again.`,
          );
        await setTimeout(RETRY_MS);
      }
    }
  };
  const send = async (part: 'files' | 'archive', source: AsyncIterable<Buffer>): Promise<void> => {
    onProgress?.({ kind: 'step', text: `Sending the ${part} to ${host}` });
    let offset = 0;
    for await (const piece of inPieces(source)) {
      await requestBuild({ op: 'write', part, offset, data: piece.toString('base64') });
      offset += piece.length;
    }
  };
  try {
    if (entries.length > 0) await send('files', packFiles(entries));
    if (archive) await send('archive', archive);
    for (let index = 0; ;) {
      const { news = [], template: built, failure } = await requestBuild({ op: 'read', index });
      index += news.length;
      for (const item of news) onProgress?.(item);
      if (failure) throw new TorporError(failure);
      if (built) return built;
    }
  } catch (error) {
    // A failed cancel is harmless: the host stops the build once its client has been silent for a while.
    await build.request({ op: 'cancel' }).catch(() => undefined);
    throw error;
  }
}

async function* inPieces(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let held: Buffer[] = [];
  let bytes = 0;
  for await (const data of source) {
    held.push(data);
    for (bytes += data.length; bytes >= BUILD_LIMITS.pieceBytes; bytes -= BUILD_LIMITS.pieceBytes) {
      const all = Buffer.concat(held);
      held = [all.subarray(BUILD_LIMITS.pieceBytes)];
      yield all.subarray(0, BUILD_LIMITS.pieceBytes);
    }
  }
  if (bytes > 0) yield Buffer.concat(held);
}
