// Finds the nats-server program for a private bus, or downloads Debian's package of it into the user's cache.
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { isSupportedServer, OLDEST_SERVER } from '../../../src/bus/connection/inspect.js';
import { cached, cachedFolder, digestOf } from '../../image/cache.js';
import { unpackPackages } from '../../image/debian-package.js';
import { SUITE } from '../../image/debian.js';
import { findProgram } from '../../programs/search.js';

const NAME = 'nats-server';
const RECIPE = digestOf(SUITE, OLDEST_SERVER);
const VERSION_TIMEOUT_MS = 30_000;

interface Program {
  path: string;
  version: string;
}

/**
 * Finds the server that NATS_SERVER_BIN names, else the machine's if it is new enough, else the one in the cache.
 * Returns undefined if Debian's package has yet to be unpacked.
 */
export async function findNatsServer(): Promise<Program | undefined> {
  const configured = process.env.NATS_SERVER_BIN;
  if (configured) return requireSupported(configured);
  for (const name of [NAME, join(cachedFolder(NAME, RECIPE), NAME)]) {
    const program = await runForVersion(name);
    if (program && isSupportedServer(program.version)) return program;
  }
  return undefined;
}

/** Returns the path of a supported server, and first unpacks Debian's package into the cache if there is none. */
export async function provideNatsServer(
  progress?: (text: string) => void,
  signal?: AbortSignal,
): Promise<string> {
  const found = await findNatsServer();
  if (found) return found.path;
  progress?.(`Unpacking nats-server from Debian ${SUITE} (once; about 15 MB to download)`);
  const remedy = `Install nats-server ${OLDEST_SERVER} or later, on the path or named in NATS_SERVER_BIN`;
  const folder = await cached(NAME, RECIPE, async (built, scratch) => {
    const tree = await unpackPackages([NAME], { suite: SUITE, scratch, signal });
    await rename(join(tree, 'usr/sbin', NAME), join(built, NAME));
    await rename(join(tree, 'usr/share/doc', NAME, 'copyright'), join(built, 'copyright'));
  }).catch((error: unknown) => {
    signal?.throwIfAborted();
    if (hasCode(error, 'disk_full')) throw error;
    const message = `Debian's nats-server could not be unpacked. ${remedy}, or mend this: ${messageOf(error)}`;
    throw new TorporError('not_installed', message, { cause: error });
  });
  const unpacked = await findNatsServer();
  if (unpacked) return unpacked.path;
  throw new TorporError(
    'not_installed',
    `The nats-server in ${folder} does not run here. Remove that folder to unpack it again. ${remedy}, if it still fails.`,
  );
}

async function requireSupported(name: string): Promise<Program> {
  const program = await runForVersion(name);
  if (!program) {
    const message = `NATS_SERVER_BIN names ${name}, which is no nats-server that runs here. Correct it or unset it.`;
    throw new TorporError('not_installed', message);
  }
  if (isSupportedServer(program.version)) return program;
  const message = `NATS_SERVER_BIN names nats-server ${program.version}, and Torpor needs ${OLDEST_SERVER} or later. Name a newer one, or unset it and Torpor gets one.`;
  throw new TorporError('unsupported', message);
}

async function runForVersion(name: string): Promise<Program | undefined> {
  const path = await findProgram(name);
  if (path === undefined) return undefined;
  const { stdout } = await execa(path, ['--version'], { reject: false, timeout: VERSION_TIMEOUT_MS });
  const version = /^nats-server: v(\S+)/.exec(stdout)?.[1];
  return version === undefined ? undefined : { path, version };
}
