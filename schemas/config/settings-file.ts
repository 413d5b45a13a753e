import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { TorporError } from '../errors.js';
import { LIMITS } from '../limits.js';

/**
 * Reads no further than the limit, so that a wrong path, even that of an endless device, is refused at once.
 * If the file cannot be read, `onUnreadable` throws the caller's own error, or returns the bytes to use instead.
 */
export async function readSettingsFile(
  path: string,
  onUnreadable: (error: unknown) => Buffer,
): Promise<Buffer> {
  const bytes = await buffer(createReadStream(path, { end: LIMITS.settingsBytes })).catch(onUnreadable);
  if (bytes.length <= LIMITS.settingsBytes) return bytes;
  const problem = `${path} is over the limit of ${LIMITS.settingsBytes / 1024} KiB for a file of settings.`;
  const remedy = 'Check the path, and keep large content in files of its own.';
  throw new TorporError('too_large', `${problem} ${remedy}`);
}
