import { connect, type NatsConnection, type NodeConnectionOptions } from '@nats-io/transport-node';
import { isCertificateRefused } from './refusals.js';

const PROBE_AFTER_MS = 1000;

/**
 * In TLS 1.3 a server refuses a client's certificate after the handshake, and the client reports that as a
 * time-out. So if connecting is slow, a second connection is opened in TLS 1.2, only to hear that refusal.
 */
export async function dial(options: NodeConnectionOptions): Promise<NatsConnection> {
  const connecting = connect(options);
  if (!options.tls) return connecting;
  const tls = { ...options.tls, maxVersion: 'TLSv1.2' };
  let timer: NodeJS.Timeout | undefined;
  const refused = new Promise<never>((_resolve, reject) => {
    timer = setTimeout(() => {
      connect({ ...options, tls, reconnect: false })
        .then((probe) => probe.close())
        .catch((error: unknown) => {
          if (isCertificateRefused(error)) reject(error);
        });
    }, PROBE_AFTER_MS);
  });
  try {
    return await Promise.race([connecting, refused]);
  } catch (error) {
    connecting.then((late) => late.close()).catch(() => undefined);
    throw error;
  } finally {
    clearTimeout(timer);
  }
}
