import { INTERRUPTED } from './failure.js';
import { note } from './output.js';

/** `npm run` passes on the Ctrl-C that the terminal has already sent, which is not a second one. */
const ECHO_MS = 500;

/** Aborted by the first Ctrl-C, SIGTERM or SIGHUP. A second one exits at once, unless that would leave things behind for good. */
export function interruption(onFirst?: string, { mustFinish = false } = {}): AbortSignal {
  const controller = new AbortController();
  let firstMs: number | undefined;
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
    process.on(name, () => {
      if (firstMs === undefined) {
        firstMs = performance.now();
        if (onFirst !== undefined) note(`\n${onFirst}`);
        controller.abort();
      } else if (!mustFinish && name !== 'SIGHUP' && performance.now() - firstMs > ECHO_MS) {
        process.exit(INTERRUPTED);
      }
    });
  }
  return controller.signal;
}
