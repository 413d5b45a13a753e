import { isatty } from 'node:tty';
import { INTERRUPTED } from './failure.js';
import { note } from './output/print.js';

/** `npm run` repeats the Ctrl-C that the terminal has already sent. A repeat this soon is not a second Ctrl-C. */
export const ECHO_MS = 500;

/** The event that `process` gets when nobody reads stdout any more. It stops a command as SIGTERM does. */
export const STDOUT_CLOSED = 'torpor:stdout-closed';

/**
 * Adds handlers for SIGINT (Ctrl-C), SIGTERM and SIGHUP, and never removes them. The first of those prints `message`
 * and aborts the returned signal. A second SIGINT or SIGTERM exits the process at once, unless `mustFinish` is set,
 * which is for clean-up that no later run would do. With `onHangUp`, SIGHUP calls that, unless the terminal has gone.
 */
export function interruption(
  message?: string,
  { mustFinish = false, onHangUp }: { mustFinish?: boolean; onHangUp?: () => void } = {},
): AbortSignal {
  const controller = new AbortController();
  let firstSignalMs: number | undefined;
  // A terminal that has hung up no longer answers as one.
  const terminals = [0, 1, 2].filter(isatty);
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP', STDOUT_CLOSED]) {
    process.on(name, () => {
      if (name === 'SIGHUP' && onHangUp && terminals.every(isatty)) {
        if (!controller.signal.aborted) onHangUp();
      } else if (firstSignalMs === undefined) {
        firstSignalMs = performance.now();
        if (message !== undefined) note(`\n${message}`);
        controller.abort();
      } else if (
        !mustFinish &&
        !['SIGHUP', STDOUT_CLOSED].includes(name) &&
        performance.now() - firstSignalMs > ECHO_MS
      ) {
        process.exit(INTERRUPTED);
      }
    });
  }
  return controller.signal;
}
