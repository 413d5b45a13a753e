// Finds the installed Firecracker and its jailer, and checks their versions.
import { realpath } from 'node:fs/promises';
import { execa } from 'execa';
import { TorporError } from '../../../schemas/errors.js';
import { findProgram } from '../../programs/search.js';
import { isLater } from '../compatibility.js';

const MIN_VERSION = '1.16.2';
const KNOWN_BAD: Record<string, string | undefined> = {
  '1.16.0': 'its vsock can hang after a pause and die after a restore',
  '1.16.1': 'its vsock can hang after a pause',
};

export const HOW_TO_INSTALL =
  'Take firecracker-v1.17.0-x86_64.tgz from https://github.com/firecracker-microvm/firecracker/releases, and put its two programs on the path as "firecracker" and "jailer", or name them in FIRECRACKER_BIN and JAILER_BIN.';

interface Program {
  path: string;
  version: string;
}

/** Throws `not_installed` unless Torpor can use the installed release. The message is a clause, to go in a sentence. */
export async function findFirecracker(): Promise<Program & { stateFormat: string }> {
  const { path, version } = await find('firecracker', 'FIRECRACKER_BIN');
  const plainVersion = version.replace(/-.*/, '');
  if (isLater(MIN_VERSION, plainVersion)) {
    const fault = KNOWN_BAD[plainVersion] ?? 'it lacks fixes to snapshots, vsock and memory growth';
    throw notInstalled(`version ${version} is refused because ${fault}; use 1.17.0, or ${MIN_VERSION}`);
  }
  return { path, version, stateFormat: await readVersion(path, '--snapshot-version') };
}

export async function findJailer(firecracker: Program): Promise<Program> {
  const jailer = await find('jailer', 'JAILER_BIN');
  if (jailer.version === firecracker.version) return jailer;
  throw notInstalled(
    `the jailer is ${jailer.version} and Firecracker is ${firecracker.version}, and they must match`,
  );
}

export function notInstalled(reason: string): TorporError {
  return new TorporError('not_installed', reason);
}

async function find(name: string, variable: string): Promise<Program> {
  const override = process.env[variable];
  const path = await findProgram(override || name);
  if (path === undefined)
    throw notInstalled(override ? `${variable} names no program` : `${name} is not installed`);
  // Links are resolved, because the jailer names a folder after the real file.
  return { path: await realpath(path), version: await readVersion(path, '--version') };
}

async function readVersion(path: string, flag: string): Promise<string> {
  const { stdout } = await execa(path, [flag], { timeout: 30_000, reject: false });
  const version = /\bv(\d+\.\d+\.\d+[\w.-]*)/.exec(stdout)?.[1];
  if (version === undefined) throw notInstalled(`"${path} ${flag}" gives no version`);
  return version;
}
