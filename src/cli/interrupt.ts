import { INTERRUPTED } from './failure.js';
import { note } from './output/print.js';

/** `npm run` repeats the Ctrl-C that the terminal has already sent. A repeat this soon is not a second Ctrl-C. */
export const ECHO_MS = 500;

/**
 * Adds handlers for SIGINT (Ctrl-C), SIGTERM and SIGHUP, and never removes them. The first of those prints `message`
 * and aborts the returned signal. A second SIGINT or SIGTERM exits the process at once, unless `mustFinish` is set,
 * which is for clean-up that no later run would do.
 */
export function interruption(message?: string, { mustFinish = false } = {}): AbortSignal {
  const controller = new AbortController();
  let firstSignalMs: number | undefined;
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
    process.on(name, () => {
      if (firstSignalMs === undefined) {
        firstSignalMs = performance.now();
        if (message !== undefined) note(`\n${message}`);
        controller.abort();
      } else if (!mustFinish && name !== 'SIGHUP' && performance.now() - firstSignalMs > ECHO_MS) {
        process.exit(INTERRUPTED);
      }
    });
  }
  return controller.signal;
}
