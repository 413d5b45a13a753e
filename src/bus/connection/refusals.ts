// Recognises the refusals that a retry cannot fix (credentials, TLS, permissions), and names a remedy for each.
import { errors } from '@nats-io/transport-node';
import { TorporError } from '../../../schemas/errors.js';

const CHECK_IDENTITY =
  'Check the credentials in NATS_URL, NATS_CREDS, NATS_NKEY, or NATS_USER and NATS_PASSWORD.';
const SET_CERTIFICATE = 'Set NATS_CERT and NATS_KEY to a client certificate that the bus trusts.';

/** The remedy for each error code of Node and OpenSSL. The first match counts. */
const TLS_REMEDIES: [code: RegExp, remedy: string][] = [
  [/^ERR_TLS_CERT_ALTNAME_INVALID$/, "Use a name in NATS_URL that the bus's certificate has."],
  [/^CERT_(HAS_EXPIRED|NOT_YET_VALID)$/, "Renew the bus's certificate, or correct this machine's clock."],
  [/^ERR_SSL_.*ALERT_.*(CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE|DECRYPT_ERROR)/, SET_CERTIFICATE],
  [
    /^(UNABLE_TO_(VERIFY|GET_ISSUER)|CERT_|INVALID_(CA|PURPOSE)$)|SELF_SIGNED/,
    "Set NATS_CA to the authority that signed the bus's certificate.",
  ],
];

/** The remedy for a refused connection. Undefined if the connection may succeed later. */
export function remedyForRefusal(error: unknown): string | undefined {
  for (const cause of causesOf(error)) {
    if (cause instanceof errors.UserAuthenticationExpiredError) return 'Renew the credentials in NATS_CREDS.';
    // A server that is too busy to read our credentials in time has not refused them.
    if (cause instanceof errors.AuthorizationError)
      return /timeout/i.test(cause.message) ? undefined : CHECK_IDENTITY;
    if (/server does not support 'tls'/.test(cause.message))
      return 'Turn TLS on in the bus, or use nats:// and unset NATS_CA, NATS_CERT and NATS_KEY.';
    const code = 'code' in cause ? String(cause.code) : '';
    const found = TLS_REMEDIES.find(([pattern]) => pattern.test(code));
    if (found) return found[1];
  }
  return undefined;
}

export function isCertificateRefused(error: unknown): error is Error {
  return remedyForRefusal(error) === SET_CERTIFICATE;
}

/** A `forbidden` error if the bus's permissions caused this error, and else undefined. */
export function asDenial(error: unknown): TorporError | undefined {
  const denied = causesOf(error).find((cause) => cause instanceof errors.PermissionViolationError);
  if (!denied) return undefined;
  const { operation, subject } = denied;
  const verb = operation === 'publish' ? 'publish' : 'subscribe';
  const remedy =
    verb === 'subscribe' && subject.startsWith('_INBOX')
      ? 'Set NATS_INBOX_PREFIX to the inbox that this user is granted.'
      : 'Connect as a user that may, or grant it in the configuration of the bus.';
  const message = `The bus does not let this user ${verb} to ${subject}. ${remedy}`;
  return new TorporError('forbidden', message, { cause: denied });
}

function causesOf(error: unknown): Error[] {
  const causes: Error[] = [];
  for (let cause = error; cause instanceof Error && !causes.includes(cause); cause = cause.cause)
    causes.push(cause);
  return causes;
}
