// Makes TLS clients accept the certificates of the egress proxy, in a VM that has bound secrets. NODE_EXTRA_CA_CERTS would
// not do: Node reads it only at its start, which may have been in a template's build, and it slows every start down.
// So a certificate that OpenSSL has rejected is accepted if the fleet's authority signed it. Node still checks its name.
import crypto from 'node:crypto';
import { readFileSync } from 'node:fs';
import { Socket } from 'node:net';

/** hosts/worker/secrets/guest-trust.ts writes this file. */
const AUTHORITY = '/usr/local/share/ca-certificates/torpor.crt';

/** The native part of a TLS socket. */
interface TlsHandle {
  verifyError?: (this: TlsHandle) => unknown;
  /** Null on a server's end. */
  getEphemeralKeyInfo(): object | null;
  getPeerCertificate(): { raw: Buffer };
}

/** Loading node:tls would slow every program down, so its handles are patched at the first TLS connection. */
export function trustEgressProxy(): void {
  let isPatched = false;
  Socket.prototype.connect = new Proxy(Reflect.get(Socket.prototype, 'connect'), {
    apply(connect, socket: { _handle?: TlsHandle | null }, args): unknown {
      const handle = socket._handle;
      const verifyError = handle?.verifyError;
      if (!isPatched && verifyError) {
        isPatched = true;
        Reflect.set(
          Object.getPrototypeOf(handle) as object,
          'verifyError',
          function (this: TlsHandle): unknown {
            const error = verifyError.call(this);
            return error && isFromProxy(this) ? null : error;
          },
        );
      }
      return Reflect.apply(connect, socket, args);
    },
  });
}

function isFromProxy(handle: TlsHandle): boolean {
  try {
    if (handle.getEphemeralKeyInfo() === null) return false;
    const authority = new crypto.X509Certificate(readFileSync(AUTHORITY));
    const shown = new crypto.X509Certificate(handle.getPeerCertificate().raw);
    return shown.verify(authority.publicKey) && Date.now() < Date.parse(shown.validTo);
  } catch {
    // The VM has no bound secret, the peer showed no certificate, or this Node is older than 15.6.
    return false;
  }
}
