import { TorporError } from '../../../../../schemas/errors.js';
import { httpAppOf } from '../../../../../schemas/values/http-app.js';
import { whyNotListening } from '../../../templates/listening.js';
import { awaitReady } from '../../../templates/preparing.js';
import type { ActorServices } from '../../actor-services.js';
import type { VmMachine } from '../../machine/machine.js';

/** This is shorter than a build's limit, because the VM's other commands wait until the app has started. */
const START_TIMEOUT = '1m';

interface AppDeps extends Pick<ActorServices, 'record' | 'stopping'> {
  machine: Pick<VmMachine, 'guest'>;
}

/**
 * If a new VM has started an HTTP app anew, waits until it listens, so that the caller can use the port at once. The
 * app of a template or a snapshot is running already. The VM stays if this fails, because its log says why.
 */
export async function awaitApp({ record, machine: { guest }, stopping }: AppDeps): Promise<void> {
  const { agent, uid, options } = record.vm;
  const app = httpAppOf(options);
  if (!guest || !app || !options.command || agent !== uid) return;
  // A repeat of the request can come much later, when the app's earlier crashes no longer matter.
  if ((await whyNotListening(guest, app.port)) === undefined) return;
  try {
    await awaitReady(guest, { app: { port: app.port }, timeout: START_TIMEOUT, signal: stopping });
  } catch (error) {
    // The VM exists, so the request has succeeded. Its app goes on starting under the next worker.
    if (stopping.aborted) return;
    if (!(error instanceof TorporError) || error.code !== 'build_failed') throw error;
    const start = `${record.name} was created, but its app has not started. See "torpor vm logs ${record.name}".`;
    throw new TorporError('no_agent', `${start} ${error.message}`);
  }
}
