// Recognises JetStream's API errors by name, so that no other code needs their numbers.
import { JetStreamApiError } from '@nats-io/jetstream';
import { isDiskFull } from './full-disk.js';

/** JetStream's numbers for the errors that we tell apart. */
const JETSTREAM_ERROR = {
  noPeers: 10005,
  consumerNameInUse: 10013,
  consumerNotFound: 10014,
  noResources: 10023,
  noMessage: 10037,
  sequenceNotFound: 10043,
  noStorage: 10047,
  messageTooLarge: 10054,
  deleteFailed: 10057,
  streamNameInUse: 10058,
  streamNotFound: 10059,
  wrongSequence: 10071,
  notClustered: 10074,
  storeFailed: 10077,
  streamOffline: 10118,
  consumerExists: 10148,
  duplicateInFlight: 10158,
  /** The outcome is still open: an earlier write to the subject, which may be our own, is still being replicated. */
  wrongSequenceInCluster: 10164,
  tooManyRequests: 10167,
} as const;

type ErrorName = keyof typeof JETSTREAM_ERROR;

export function isJetStreamError(error: unknown, ...names: ErrorName[]): error is JetStreamApiError {
  return error instanceof JetStreamApiError && names.some((name) => JETSTREAM_ERROR[name] === error.code);
}

/** Returns a `catch` handler that ignores these errors and throws any other. */
export function ignoring(...names: ErrorName[]): (error: unknown) => undefined {
  return (error) => {
    if (!isJetStreamError(error, ...names)) throw error;
  };
}

/** The stream is at one of its limits. A full disk has the same code, and is left to `Connection.call`. */
export function isStreamFull(error: unknown): error is JetStreamApiError {
  return isJetStreamError(error, 'storeFailed') && !isDiskFull(error);
}

/** When no stream answers a publish, the NATS client reports "jetstream is not enabled". */
export function isUnanswered(error: unknown): boolean {
  return error instanceof Error && error.name === 'JetStreamNotEnabled';
}
