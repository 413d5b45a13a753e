// The certificate authority with which every host of a fleet signs the certificates for bound secrets. The first host
// that needs it makes it. Using its key takes both the bus and the snapshot store, and only hosts have both.
import { createPrivateKey, randomBytes, randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { AuthorityKeyFile } from '../../../schemas/records/authority.js';
import type { Bus } from '../../../src/bus/bus.js';
import type { Identity } from '../../network/egress/certificates.js';
import { METADATA_FOLDER, type Store } from '../../snapshots/stores/store.js';

const REISSUE_MS = 86_400_000;
const MAX_CACHED = 256;

/** The library for certificates takes a while to load, and most hosts never need it. */
const loadCertificates = (): Promise<typeof import('../../network/egress/certificates.js')> =>
  import('../../network/egress/certificates.js');

export class Authority {
  #own: Promise<Identity> | undefined;
  readonly #issued = new LRUCache<string, Identity>({ max: MAX_CACHED, ttl: REISSUE_MS });

  constructor(
    private readonly bus: Pick<Bus, 'authority'>,
    private readonly store: Pick<Store, 'get' | 'put' | 'delete'>,
  ) {}

  /** The certificate that guests trust, in PEM. */
  async certificate(): Promise<string> {
    return (await this.#identity()).cert;
  }

  async issue(hosts: string[]): Promise<Identity> {
    const cached = this.#issued.get(hosts.join());
    if (cached) return cached;
    const issued = await (await loadCertificates()).issueCertificate(await this.#identity(), hosts);
    this.#issued.set(hosts.join(), issued);
    return issued;
  }

  #identity(): Promise<Identity> {
    return (this.#own ??= this.#readOrCreate().catch((error: unknown) => {
      this.#own = undefined;
      throw error;
    }));
  }

  /** If the store has lost the key, a new authority replaces the old one. Each guest gets that at its next wake. */
  async #readOrCreate(): Promise<Identity> {
    for (;;) {
      const record = await this.bus.authority.get();
      const stored = record && (await this.store.get(keyFileOf(record.value.id)));
      if (record && stored) {
        const { certificate, passphrase } = record.value;
        const { key } = parseStored(AuthorityKeyFile, stored, "key of the fleet's certificate authority");
        const plain = createPrivateKey({ key, passphrase }).export({ type: 'pkcs8', format: 'pem' });
        return { cert: certificate, key: plain.toString() };
      }
      await this.#propose(record?.revision ?? 0);
    }
  }

  /** A store has no compare-and-set, so each host stores a key of its own, and the bus's record picks one. */
  async #propose(revision: number): Promise<void> {
    const { cert, key } = await (await loadCertificates()).createAuthority();
    const id = randomUUID();
    const passphrase = randomBytes(32).toString('hex');
    const encrypted = createPrivateKey(key).export({
      type: 'pkcs8',
      format: 'pem',
      cipher: 'aes-256-cbc',
      passphrase,
    });
    await this.store.put(
      keyFileOf(id),
      Buffer.from(JSON.stringify({ format: 1, key: encrypted.toString() })),
    );
    const written = await this.bus.authority.put({ format: 1, id, certificate: cert, passphrase }, revision);
    if (written === undefined) await this.store.delete(keyFileOf(id));
  }
}

function keyFileOf(id: string): string {
  return `${METADATA_FOLDER}/authority-${id}.json`;
}
