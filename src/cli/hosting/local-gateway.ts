// The gateway of `torpor up`. Its token is made once, and kept with its address in a file that only its user can read.
import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { z } from 'zod';
import { hasCode, messageOf } from '../../../schemas/errors.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { Bus } from '../../bus/bus.js';
import { Torpor } from '../../client/client.js';
import type { Config } from '../../gateway/config.js';
import type { Gateway } from '../../gateway/gateway.js';
import type { AccessLog } from '../../gateway/observe.js';

const ACCESS_FILE = 'gateway.json';
const CONFIG_FILE = 'gateway.yaml';
const ACCESS_LOG = { file: 'access.log', size: '10M', rotate: 4 } as const;
const Access = z.object({ format: z.literal(1), url: z.string(), token: z.string() });
type Access = z.infer<typeof Access>;

export async function readGatewayAccess(folder: string): Promise<Access | undefined> {
  const file = join(folder, ACCESS_FILE);
  try {
    return parseStored(Access, await readFile(file), `file ${file}`);
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  }
}

export async function writeGatewayAccess(folder: string, url: string, token: string): Promise<void> {
  const file = join(folder, ACCESS_FILE);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const text = `${JSON.stringify({ format: 1, url, token })}\n`;
  await writeFile(`${file}.new`, text, { mode: 0o600, flush: true });
  await rename(`${file}.new`, file);
}

/**
 * The token is TORPOR_GATEWAY_TOKEN, else that of the last run, else a new one. Loading is separate from starting the
 * gateway, so that a mistake in the file is reported before anything runs.
 */
export async function loadLocalGatewayConfig(
  dataDir: string,
  configFile: string | undefined,
  tokenInUse?: string,
): Promise<{ config: Config; token: string }> {
  const { readConfig, TOKEN_VARIABLE } = await import('../../gateway/config.js');
  const token =
    process.env[TOKEN_VARIABLE]?.trim() ||
    (tokenInUse ?? (await readGatewayAccess(dataDir))?.token ?? randomBytes(24).toString('hex'));
  const file = configFile ?? [join(dataDir, CONFIG_FILE)].find((path) => existsSync(path));
  return { config: await readConfig(file, { ...process.env, [TOKEN_VARIABLE]: token }, 'localhost'), token };
}

/** If no address is configured and the default port is in use, the gateway listens on a free port. */
export async function startLocalGateway(
  busUrl: string,
  config: Config,
  { dataDir, listen, log }: { dataDir: string; listen: string | undefined; log: Logger },
): Promise<Gateway> {
  const { startGateway } = await import('../../gateway/gateway.js');
  const { createStream } = await import('rotating-file-stream');
  const { file, ...rotation } = ACCESS_LOG;
  // The empty environment keeps NATS credentials that are meant for another bus out of this connection.
  const client = new Torpor(await Bus.connect({ url: busUrl, name: 'torpor gateway', environment: {} }));
  const lines = createStream(file, { ...rotation, path: dataDir, mode: 0o600 });
  lines.on('error', (error) => log.error(`The access log has stopped: ${messageOf(error)}`));
  const accessLog: AccessLog = (entry) => {
    if (lines.writable) lines.write(`${JSON.stringify({ time: new Date(), ...entry })}\n`);
  };
  const close = (): Promise<void> => client.close().finally(() => lines.end());
  try {
    const gateway = await startGateway(client, config, { listen, log, accessLog }).catch((error: unknown) => {
      if ((listen ?? config.listen) !== undefined || !hasCode(error, 'conflict')) throw error;
      return startGateway(client, config, { listen: '0', log, accessLog });
    });
    return { ...gateway, close: () => gateway.close().finally(close) };
  } catch (error) {
    await close();
    throw error;
  }
}
