// `torpor url`: prints the addresses and the token of `torpor up`.
import { once } from 'node:events';
import { createConnection } from 'node:net';
import { Command, Option } from '@commander-js/extra-typings';
import { TorporError } from '../../../../schemas/errors.js';
import { findBusUrl, explicitBusUrl, torporHome } from '../../../bus/connection/address.js';
import { readGatewayAccess } from '../../hosting/local-gateway.js';
import { printResult } from '../../output/print.js';
import { waitForTorporUp } from '../../with-client.js';

const CONNECT_TIMEOUT_MS = 5000;

export const url = new Command('url')
  .description("print the bus's address with its credentials, for a plain NATS client")
  .addOption(
    new Option('--gateway', 'the URL of the gateway of "torpor up" instead').conflicts(['token', 'console']),
  )
  .addOption(new Option('--token', 'its token, which may do everything').conflicts('console'))
  .option('--console', 'a link to its console, with that token')
  .option('--json', 'print JSON')
  .action(async (flags) => {
    const found =
      (flags.gateway ?? flags.token ?? flags.console) ? await gatewayDetail(flags) : await busUrl();
    printResult(flags, { [flags.token ? 'token' : 'url']: found }, found);
  });

async function busUrl(): Promise<string> {
  const explicitUrl = explicitBusUrl();
  if (explicitUrl !== undefined) return explicitUrl;
  await waitForTorporUp();
  const found = await findBusUrl();
  await assertListens(found);
  return found;
}

async function gatewayDetail(flags: { token?: boolean; console?: boolean }): Promise<string> {
  await waitForTorporUp();
  const access = await readGatewayAccess(torporHome());
  if (!access) throw new TorporError('not_found', 'No gateway was found. Start one with "torpor up".');
  if (flags.token) return access.token;
  await assertListens(access.url);
  return flags.console ? `${access.url}/#token=${encodeURIComponent(access.token)}` : access.url;
}

/** Opens a TCP connection as a test. The files in TORPOR_HOME outlast `torpor up`, and its next run may use other ports. */
async function assertListens(address: string): Promise<void> {
  const { host, hostname, port, protocol } = new URL(address);
  const usualPort = protocol === 'https:' ? 443 : 80;
  const socket = createConnection(Number(port || usualPort), hostname.replace(/^\[|\]$/g, ''));
  try {
    await once(socket, 'connect', { signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
  } catch (error) {
    throw new TorporError(
      'bus_unavailable',
      `Torpor is not ready: nothing answers at ${host}. Start it with "torpor up", or try again if you just have.`,
      { cause: error },
    );
  } finally {
    socket.destroy();
  }
}
