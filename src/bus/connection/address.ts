// Finds the URL of the bus, and parses it.
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { z } from 'zod';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { untilStarted } from './starting.js';

/** Written by `torpor up`, so that other commands find its bus. */
const BusFile = z.object({ format: z.literal(1), url: z.string() });

export function torporHome(): string {
  const { TORPOR_HOME, XDG_DATA_HOME } = process.env;
  return resolve(TORPOR_HOME || join(XDG_DATA_HOME || join(homedir(), '.local/share'), 'torpor'));
}

export async function readBusFile(folder: string): Promise<string | undefined> {
  const file = busFileIn(folder);
  try {
    return parseStored(BusFile, await readFile(file), `file ${file}`).url;
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  }
}

export function busFileIn(folder: string): string {
  return join(folder, 'bus.json');
}

/** The `url` argument, else `NATS_URL`. Undefined means the bus of `torpor up`. */
export function explicitBusUrl(url?: string): string | undefined {
  return url?.trim() || process.env.NATS_URL?.trim() || undefined;
}

/** The explicit URL, else the one in the bus file of `torpor up`. Waits for `torpor up` if it is starting. */
export async function findBusUrl(url?: string, signal?: AbortSignal): Promise<string> {
  const named = explicitBusUrl(url);
  if (named !== undefined) return named;
  await untilStarted(torporHome(), signal);
  const privateUrl = await readBusFile(torporHome());
  if (privateUrl) return privateUrl;
  throw new TorporError(
    'bus_unavailable',
    `No bus was found. Start one with "torpor up", or set NATS_URL. If it is running, set TORPOR_HOME to its folder, as it is not in ${torporHome()}.`,
  );
}

export interface Address {
  /** Each is `host:port`, without credentials, so it can be shown. */
  servers: string[];
  user?: string;
  pass?: string;
  token?: string;
  tls?: Record<string, never>;
}

/** Reads a comma-separated list of `nats://user:password@host:port`. The NATS client ignores credentials in a URL. */
export function parseAddress(urls: string): Address {
  const address: Address = { servers: [] };
  for (const text of urls.split(',').map((entry) => entry.trim())) {
    try {
      const url = new URL(text.includes('://') ? text : `nats://${text}`);
      if (!['nats:', 'tls:'].includes(url.protocol) || url.hostname === '')
        throw new RangeError(url.protocol);
      address.servers.push(`${url.hostname}:${url.port || 4222}`);
      if (url.protocol === 'tls:') address.tls = {};
      const user = decodeURIComponent(url.username);
      const pass = decodeURIComponent(url.password);
      if (pass !== '') Object.assign(address, { user, pass });
      else if (user !== '') address.token = user;
    } catch {
      const message = 'The address of the bus is not valid. Write it as nats://user:password@host:4222.';
      throw new TorporError('invalid_request', message);
    }
  }
  return address;
}
