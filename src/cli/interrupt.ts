import { INTERRUPTED } from './failure.js';
import { note } from './output/print.js';

/** `npm run` repeats the Ctrl-C that the terminal has already sent. A repeat this soon is not a second Ctrl-C. */
export const ECHO_MS = 500;

/**
 * Returns a signal that the first Ctrl-C, SIGTERM or SIGHUP aborts, and prints `message` then. A second one exits at
 * once, unless `mustFinish` says that this would leave things behind for good.
 */
export function interruption(message?: string, { mustFinish = false } = {}): AbortSignal {
  const controller = new AbortController();
  let firstMs: number | undefined;
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
    process.on(name, () => {
      if (firstMs === undefined) {
        firstMs = performance.now();
        if (message !== undefined) note(`\n${message}`);
        controller.abort();
      } else if (!mustFinish && name !== 'SIGHUP' && performance.now() - firstMs > ECHO_MS) {
        process.exit(INTERRUPTED);
      }
    });
  }
  return controller.signal;
}
