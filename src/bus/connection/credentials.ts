// Reads credentials and TLS files into the NATS client's options. The variables are those of the `nats` CLI.
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { checkServerIdentity, type PeerCertificate } from 'node:tls';
import { credsAuthenticator, nkeyAuthenticator } from '@nats-io/transport-node';
import type { Authenticator, NodeConnectionOptions } from '@nats-io/transport-node';
import { z } from 'zod';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { decodeText, parse } from '../../../schemas/parsing/parse.js';
import { isName } from '../../../schemas/values/names.js';
import type { Address } from './address.js';

const Text = z.string().min(1).optional();

export const Credentials = z.strictObject({
  /** A `.creds` file, with a user's JWT and seed. The default is `NATS_CREDS`. */
  credsFile: Text,
  /** A file with a user's nkey seed. The default is `NATS_NKEY`. */
  nkeyFile: Text,
  /** A user without a password is sent as a token. The default is `NATS_USER`. */
  user: Text,
  /** The default is `NATS_PASSWORD`. */
  password: Text,
  /** The PEM certificates to trust instead of the public ones. The default is `NATS_CA`. */
  caFile: Text,
  /** The client's PEM certificate. The default is `NATS_CERT`. */
  certFile: Text,
  /** The client certificate's key. The default is `NATS_KEY`. */
  keyFile: Text,
  /** The prefix of the reply subjects. The default is `NATS_INBOX_PREFIX`, or else `_INBOX.<user>`, or else `_INBOX`. */
  inboxPrefix: z
    .string()
    .regex(/^[^\s.*>]+(\.[^\s.*>]+)*$/, 'use a subject without wildcards, such as "_INBOX.host"')
    .optional(),
});
export type Credentials = z.infer<typeof Credentials>;

const VARIABLE = {
  credsFile: 'NATS_CREDS',
  nkeyFile: 'NATS_NKEY',
  user: 'NATS_USER',
  password: 'NATS_PASSWORD',
  caFile: 'NATS_CA',
  certFile: 'NATS_CERT',
  keyFile: 'NATS_KEY',
  inboxPrefix: 'NATS_INBOX_PREFIX',
} as const satisfies Record<keyof Credentials, string>;

/** What each file must hold, for the error message. */
const CONTENT = {
  credsFile: 'a .creds file with a JWT and a seed, as "nsc generate creds" writes',
  nkeyFile: 'a file with a user\'s seed, which begins with "SU"',
  caFile: 'a certificate in PEM',
  certFile: 'a certificate in PEM',
  keyFile: 'a private key in PEM, without a passphrase',
} as const;
type FileOption = keyof typeof CONTENT;

const IDENTITY = ['credsFile', 'nkeyFile', 'user', 'password'] as const;

/** Reads and checks every file now, so that a bad file is not mistaken for an outage. */
export function accessOptions(
  address: Address,
  explicit: Credentials,
  environment: NodeJS.ProcessEnv,
): NodeConnectionOptions {
  const chosen = choose(address, explicit, environment);
  const identity = identityOptions(chosen);
  const ownInbox = isName(identity.user) ? `_INBOX.${identity.user}` : '_INBOX';
  const inboxPrefix = chosen.inboxPrefix ?? ownInbox;
  return { servers: address.servers, inboxPrefix, ...identity, ...tlsOptions(address, chosen) };
}

/** An identity comes whole from one place: the options, else the address, else the environment. */
function choose(address: Address, explicit: Credentials, environment: NodeJS.ProcessEnv): Credentials {
  const keys = Credentials.keyof().options;
  const options = parse(Credentials, explicit, 'connection options');
  const ambient: Credentials = Object.fromEntries(
    keys.map((key) => [key, environment[VARIABLE[key]] || undefined]),
  );
  const inAddress: Credentials = { user: address.user ?? address.token, password: address.pass };
  const identity = [options, inAddress].find((source) => IDENTITY.some((key) => source[key])) ?? ambient;
  const chosen: Credentials = Object.fromEntries(keys.map((key) => [key, options[key] ?? ambient[key]]));
  for (const key of IDENTITY) chosen[key] = identity[key];
  // Only the inbox prefix can still be invalid, so an error names its variable.
  return parse(Credentials, chosen, VARIABLE.inboxPrefix);
}

function identityOptions({ credsFile, nkeyFile, user, password }: Credentials): NodeConnectionOptions {
  if ([credsFile, nkeyFile, user].filter(Boolean).length > 1)
    throw invalid('The bus takes one identity. Set only one of NATS_CREDS, NATS_NKEY and NATS_USER.');
  if (password && !user) throw invalid('The password has no user. Set NATS_USER too.');
  if (credsFile) return { authenticator: signer('credsFile', credsFile, fromCreds) };
  if (nkeyFile) return { authenticator: signer('nkeyFile', nkeyFile, fromSeed) };
  if (!user) return {};
  return password ? { user, pass: password } : { token: user };
}

/** Reads the file at each connection, so that a renewed file needs no restart. */
function signer(key: FileOption, file: string, make: (text: string) => Authenticator): Authenticator {
  const read = (): Authenticator =>
    load(key, file, (text) => {
      const authenticator = make(text);
      // The file is parsed only when something is signed, so sign a dummy now.
      authenticator('trial');
      return authenticator;
    });
  let latest = read();
  return (nonce) => {
    try {
      latest = read();
    } catch {
      // The file may be in the middle of being replaced, and its earlier content may still be valid.
    }
    return latest(nonce);
  };
}

/** The client's parser needs the last newline, which secret stores often trim. */
function fromCreds(text: string): Authenticator {
  return credsAuthenticator(Buffer.from(`${text.replaceAll('\r', '')}\n`));
}

function fromSeed(text: string): Authenticator {
  const seed = /^\s*(SU[A-Z2-7]+)\s*$/m.exec(text)?.[1];
  if (seed === undefined) throw new RangeError('no seed');
  return nkeyAuthenticator(Buffer.from(seed));
}

function tlsOptions(address: Address, { caFile, certFile, keyFile }: Credentials): NodeConnectionOptions {
  if (!address.tls && !caFile && !certFile && !keyFile) return {};
  if (caFile) load('caFile', caFile, (text) => new X509Certificate(text));
  if (certFile && keyFile) checkPair(certFile, keyFile);
  else if (certFile || keyFile)
    throw invalid('A client certificate and its key go together. Set both NATS_CERT and NATS_KEY.');
  // The files are passed by path, so that the client reads them again at each connection.
  const tls = {
    ...(caFile && { caFile }),
    ...(certFile && keyFile && { certFile, keyFile }),
    rejectUnauthorized: true,
    checkServerIdentity: identityCheck(address),
  };
  return { tls };
}

function checkPair(certFile: string, keyFile: string): void {
  const certificate = load('certFile', certFile, (text) => new X509Certificate(text));
  if (!certificate.checkPrivateKey(load('keyFile', keyFile, createPrivateKey)))
    throw invalid(`${keyFile} is not the key of ${certFile}. Correct NATS_KEY or NATS_CERT.`);
  if (Date.parse(certificate.validTo) < Date.now())
    throw invalid(`The certificate ${certFile} (NATS_CERT) expired on ${certificate.validTo}. Renew it.`);
}

/** For a server dialled by IP address, Node gets no name and expects "localhost". This checks the addresses instead. */
function identityCheck({ servers }: Address): typeof checkServerIdentity {
  const hosts = servers.map((server) => server.replace(/:\d+$/, '').replace(/^\[|\]$/g, ''));
  const addresses = hosts.filter((host) => isIP(host));
  return (name: string, certificate: PeerCertificate) => {
    const isGuess = name === 'localhost' && !hosts.includes(name) && addresses.length > 0;
    const faults = (isGuess ? addresses : [name]).map((host) => checkServerIdentity(host, certificate));
    return faults.includes(undefined) ? undefined : faults[0];
  };
}

function load<T>(key: FileOption, file: string, read: (text: string) => T): T {
  // A secret that was given in place of its path must not reach a log.
  if (/\n|^SU[A-Z2-7]{56}$/.test(file))
    throw invalid(`${VARIABLE[key]} (${key}) holds a file's content. Give it the file's path.`);
  let bytes: Buffer;
  try {
    bytes = readFileSync(file);
  } catch (error) {
    const reason = messageOf(error).split(',')[0] ?? '';
    throw invalid(
      `Cannot read ${file} (${reason}). Correct ${VARIABLE[key]} (${key}), or let this user read the file.`,
    );
  }
  const text = decodeText(bytes, `${file} (${VARIABLE[key]})`);
  try {
    return read(text);
  } catch {
    throw invalid(`Cannot use ${file}. ${VARIABLE[key]} (${key}) must name ${CONTENT[key]}.`);
  }
}

function invalid(message: string): TorporError {
  return new TorporError('invalid_request', message);
}
