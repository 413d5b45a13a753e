// The descriptions of QEMU's block nodes, for its command line and for QMP. disk.ts says how they form a chain.
import { overlayFile } from './files.js';

/** The guest's flushes need not reach the host's disk: only a snapshot lasts. */
const NO_FLUSH = { cache: { 'no-flush': true } };

const file = (filename: string): object => ({ driver: 'file', filename, locking: 'off' });

export function readOnlyNode(name: string, filename: string): object {
  return { 'node-name': name, driver: 'raw', 'read-only': true, file: file(filename) };
}

/** `disk` is an overlay, `overlay` is its file, and `saved` is the top of the layers under it. */
export function nodeName(kind: 'disk' | 'overlay' | 'saved', number: number): string {
  return number === 0 ? kind : `${kind}-${number}`;
}

export function overlayFileNode(number: number): object {
  return { 'node-name': nodeName('overlay', number), ...file(overlayFile(number)), ...NO_FLUSH };
}

/** An overlay on the node `backing`. It notes the ranges that the guest discards, as zeros. */
export function diskNode(number: number, backing: string | null): object {
  const options = { driver: 'qcow2', file: nodeName('overlay', number), backing, discard: 'unmap' };
  return { 'node-name': nodeName('disk', number), ...options, ...NO_FLUSH };
}

/** A snapshot's layers, over the template's disk. */
export function savedNode(number: number, layers: { data: string; index: string }[]): object {
  const chain = layers.reduceRight<object | string>(
    (backing, { data, index }) => ({
      driver: 'qcow2',
      'read-only': true,
      file: file(index),
      'data-file': file(data),
      backing,
    }),
    'base',
  );
  return { 'node-name': nodeName('saved', number), ...(chain as object) };
}
