// Reads the first bytes of a guest's connection, and then passes it on as it is, serves it as HTTP, or refuses it.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { createSecureContext, type SecureContext, TLSSocket } from 'node:tls';
import pTimeout from 'p-timeout';
import { getExtensionData, readTlsClientHello } from 'read-tls-client-hello';
import type { BoundSecret } from '../control.js';
import { IDLE_MS, serveHttp } from './http.js';
import { hostNameOf, type Target } from './policy.js';
import { Refused } from './refusals.js';
import { connectOptions, type ProxyDeps } from './upstreams.js';

/** How long a client has to say which name it wants. */
const GREETING_MS = 10_000;
const TLS_HANDSHAKE = 0x16;
/** The fatal TLS alert "access_denied", which clients show by that name. */
const ACCESS_DENIED = Buffer.from([0x15, 3, 3, 0, 2, 2, 49]);

type Greeting =
  { protocol: 'tls'; name: string | undefined } | { protocol: 'http' | 'tcp'; name?: undefined };

const contexts = new WeakMap<BoundSecret, SecureContext>();

export async function serveConnection(
  deps: ProxyDeps,
  guest: Socket,
  to: Omit<Target, 'name'>,
): Promise<void> {
  const { policy, refusals } = deps;
  const greeting = await readGreeting(guest);
  if (!greeting) return void guest.destroy();
  const { protocol, name } = greeting;
  if (protocol === 'http' && !policy.opensAddress(to)) {
    serveHttp(deps, guest, { ...to, name: undefined }, GREETING_MS);
    return;
  }
  const target = { ...to, name: hostNameOf(name) };
  const [secret] = policy.secretsFor(target);
  try {
    const addresses = await policy.route(target, { isBound: secret !== undefined });
    if (guest.destroyed) return;
    if (secret) serveHttp(deps, decrypted(guest, secret), target, IDLE_MS);
    else passOn(deps, guest, target, addresses);
  } catch (error) {
    if (error instanceof Refused) refusals.report({ reason: error.reason, protocol, ...to, name });
    if (error instanceof Refused && protocol === 'tls')
      guest.resume().end(ACCESS_DENIED, () => guest.destroy());
    else guest.resetAndDestroy();
  }
}

/** Leaves all bytes in the socket. Returns undefined if the client left without sending any. */
async function readGreeting(guest: Socket): Promise<Greeting | undefined> {
  const read = async (): Promise<Greeting | undefined> => {
    await once(guest, 'readable');
    const first = guest.read() as Buffer | null;
    if (!first) return undefined;
    guest.unshift(first);
    if (first[0] !== TLS_HANDSHAKE) return { protocol: 'http' };
    const hello = await readTlsClientHello(guest).catch(() => undefined);
    return { protocol: 'tls', name: hello && getExtensionData(hello, 'server_name')?.serverName };
  };
  return pTimeout(read(), { milliseconds: GREETING_MS, fallback: (): Greeting => ({ protocol: 'tcp' }) });
}

function passOn({ upstreams }: ProxyDeps, guest: Socket, target: Target, addresses: string[]): void {
  const use = { target, addresses, secrets: [], isPassedOn: true };
  const upstream = connect({ ...connectOptions(use), allowHalfOpen: true });
  upstream.on('error', () => guest.destroyed || guest.resetAndDestroy());
  guest.once('close', (hadError) => (hadError ? upstream.destroy() : upstream.destroySoon()));
  upstreams.track(upstream, use);
  // A wait for the greeting that timed out has left its listener, which would keep the bytes from flowing.
  guest.removeAllListeners('readable').pipe(upstream).pipe(guest);
}

function decrypted(guest: Socket, secret: BoundSecret): TLSSocket {
  const secureContext = contexts.get(secret) ?? createSecureContext(secret.identity);
  contexts.set(secret, secureContext);
  return new TLSSocket(guest, { isServer: true, secureContext, ALPNProtocols: ['http/1.1'] });
}
