// Tells the hosts, which make links, where this gateway serves them.
import { setTimeout } from 'node:timers/promises';
import type { FastifyBaseLogger } from 'fastify';
import { messageOf } from '../../../schemas/errors.js';
import type { GatewayRecords } from '../../client/gateway-records.js';
import type { Config } from '../config.js';

const RETRY_MS = 5000;

interface OriginDeps {
  records: Pick<GatewayRecords, 'links'>;
  config: Pick<Config, 'links'>;
  closing: AbortSignal;
}

/**
 * Returns after the first try, and retries in the background, as a gateway can start before any host has set up the
 * bus. The retries get no `log`, so a failure is logged only once.
 */
export async function announceOrigin(
  deps: OriginDeps,
  ownPort: number,
  log?: FastifyBaseLogger,
): Promise<void> {
  const { records, config, closing } = deps;
  if (!config.links) return;
  const { scheme, hostname, port = ownPort } = config.links;
  try {
    await records.links.writeOrigin(new URL(`${scheme}://${hostname}:${port}`).origin);
  } catch (error) {
    log?.warn(`No link can be made until the bus knows the links' domain: ${messageOf(error)}`);
    setTimeout(RETRY_MS, undefined, { signal: closing, ref: false }).then(
      () => announceOrigin(deps, ownPort),
      () => undefined,
    );
  }
}
