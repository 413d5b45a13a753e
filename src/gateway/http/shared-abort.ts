import { setMaxListeners } from 'node:events';

/** An `AbortController` whose signal may have any number of listeners, such as one for each request in progress. */
export function sharedAbortController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}
