// OLD-API: only tests use these. Each is now a method of `Stream`.
import type { Connection } from '../connection/connection.js';
import { Stream } from './stream.js';

const on =
  <A extends unknown[], R>(method: (stream: Stream) => (...args: A) => R) =>
  (bus: Connection, name: string, ...args: A): R =>
    method(new Stream(bus, name))(...args);

export const lastMessage = on((stream) => stream.last.bind(stream));
export const nextMessage = on((stream) => stream.next.bind(stream));
export const eachMessage = on((stream) => stream.each.bind(stream));
export const subjectsUnder = on((stream) => stream.subjectsUnder.bind(stream));
export const append = (bus: Connection, ...args: Parameters<Stream['append']>): Promise<number> =>
  new Stream(bus, '').append(...args);
