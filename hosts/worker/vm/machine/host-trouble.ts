import { hasCode, type TorporError } from '../../../../schemas/errors.js';
import { asDenial } from '../../../../src/bus/connection/refusals.js';

/**
 * Whether a failure to get a message to its agent is the host's, so that the message must wait. That is any failure
 * but those that name a fault of the message or of its VM, which every host would meet.
 */
export function isHostTrouble(error: TorporError): boolean {
  // A denial means that the bus's permissions have refused the host.
  if (error.retryable || asDenial(error)) return true;
  return !hasCode(error, 'invalid_request', 'too_large', 'not_found', 'forbidden', 'snapshot_damaged');
}
