import { TorporError } from '../errors.js';

/** The text of a user's file, without its byte order mark. `what` names the file in the error. */
export function decodeText(bytes: Uint8Array, what: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new TorporError('invalid_request', `${what} is not UTF-8. Save it as UTF-8.`);
  }
}
