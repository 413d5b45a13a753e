// SIGHUP makes a gateway read its file again.
import pLimit from 'p-limit';
import type { Logger } from 'pino';
import { messageOf } from '../../../schemas/errors.js';
import type { Config } from '../../gateway/config.js';
import type { Gateway } from '../../gateway/gateway.js';

/** Returns what to call at each SIGHUP. A signal that comes before the gateway has started waits for it. */
export function reloader(gateway: Promise<Gateway>, read: () => Promise<Config>, log: Logger): () => void {
  const inTurn = pLimit(1);
  const reload = async (): Promise<void> => {
    try {
      await (await gateway).reload(await read());
    } catch (error) {
      log.error(`The gateway keeps its earlier settings. ${messageOf(error)}`);
    }
  };
  return () => {
    if (inTurn.pendingCount === 0) void inTurn(reload);
  };
}
