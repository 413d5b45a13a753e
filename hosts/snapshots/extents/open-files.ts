// Blocking reads and writes for the tasks of `thread.ts`.
import { closeSync, constants, openSync, readSync, writeSync } from 'node:fs';

/** The descriptors that the running task has opened. */
const opened: number[] = [];

/** The descriptor stays open until the task ends. */
export function open(file: string, flags: number = constants.O_RDONLY): number {
  const fd = openSync(file, flags, 0o600);
  opened.push(fd);
  return fd;
}

export function closeAll(): void {
  for (const fd of opened.splice(0)) closeSync(fd);
}

export type RangeReader = (offset: number, length: number) => Buffer;

/** The reader reuses one buffer, so each result is valid only until the next call. */
export function rangeReader(file: string): RangeReader {
  const fd = open(file);
  let buffer = Buffer.alloc(0);
  return (offset, length) => {
    if (buffer.length < length) buffer = Buffer.allocUnsafe(length);
    return readFully(fd, buffer.subarray(0, length), offset);
  };
}

export function readFully(fd: number, buffer: Buffer, position: number): Buffer {
  for (let done = 0; done < buffer.length;) {
    const bytes = readSync(fd, buffer, done, buffer.length - done, position + done);
    if (bytes === 0) throw endsBefore(position + buffer.length);
    done += bytes;
  }
  return buffer;
}

export function endsBefore(position: number): Error {
  return Object.assign(new Error(`the file ends before byte ${position}`), { code: 'EOF' });
}

export function writeFully(fd: number, data: Uint8Array, position: number): void {
  for (let done = 0; done < data.length;)
    done += writeSync(fd, data, done, data.length - done, position + done);
}
