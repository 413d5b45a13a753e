// The system calls that Node has no function for. Importing this file loads libc through koffi. The calls block.
import { getSystemErrorName } from 'node:util';
import koffi from 'koffi';

type Call = (...args: (number | number[] | ArrayBufferView | null)[]) => number | bigint;

const libc = koffi.load('libc.so.6');

/** A failure is thrown with the `code` that Node would give it. */
function declare(name: string, parameters: string): (...args: Parameters<Call>) => number {
  const call = libc.func(`int64_t ${name}(${parameters})`) as Call;
  return (...args) => {
    const result = Number(call(...args));
    if (result !== -1) return result;
    const code = getSystemErrorName(-koffi.errno());
    throw Object.assign(new Error(`${code}: ${name} failed`), { code });
  };
}

export const SEEK_DATA = 3;
export const SEEK_HOLE = 4;
export const lseek = declare('lseek', 'int fd, int64_t offset, int whence');
export const copyFileRange = declare(
  'copy_file_range',
  'int from, int64_t *fromOffset, int to, int64_t *toOffset, size_t length, uint32_t flags',
);
export const pipe2 = declare('pipe2', 'int *fds, int flags');

const syscall = declare('syscall', 'int64_t number, int64_t first, int64_t second, void *third');
const SYS_IOCTL = 16;
export const ioctl = (fd: number, request: number, argument?: ArrayBufferView): number =>
  syscall(SYS_IOCTL, fd, request, argument ?? null);

/** For a structure that points to another. The array must have more than 64 bytes, as V8 may move a smaller one. */
export const addressOf = (array: ArrayBufferView): bigint => koffi.address(array);
