// What only a gateway does with the records that gateways keep. It is no part of the SDK.
import { type OutboundRecord, ResendRequest } from '../../schemas/records/gateway.js';
import { keepOutboundLetter } from '../bus/repositories/outbound-letters.js';
import { serve } from '../bus/connection/rpc.js';
import { subjects } from '../bus/streams/subjects.js';
import { type FirstSeen, recordBody } from '../bus/repositories/webhook-bodies.js';
import { Torpor } from './client.js';
import { post } from './calls/messages.js';

export class GatewayRecords {
  readonly #client: Torpor;
  #keeping: Promise<unknown> = Promise.resolve();

  constructor(client: Torpor) {
    this.#client = client;
  }

  /** Letters take turns, or several could each find room for only one. */
  keepLetter(record: OutboundRecord, body: Uint8Array): Promise<void> {
    const kept = this.#keeping.then(() => keepOutboundLetter(Torpor.busOf(this.#client), record, body));
    this.#keeping = kept.catch(() => undefined);
    return kept;
  }

  /** Gateways that have the same target share its requests. Returns the function that stops serving. */
  serveResends(target: string, resend: (request: ResendRequest) => Promise<void>): () => void {
    return serve(Torpor.busOf(this.#client), subjects.liveOutbound(target), ResendRequest, (request) =>
      resend(request).then(() => ({ ok: true })),
    );
  }

  /** Gives the event name that a webhook's body first came with, and when. It rejects after `wait`. */
  async firstSeen(digest: string, event: string, wait: string): Promise<FirstSeen> {
    const recording = recordBody(Torpor.busOf(this.#client), digest, event);
    await post(() => recording.then(() => undefined), { wait });
    return recording;
  }
}
