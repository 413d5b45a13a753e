// NATS stores no sender with a message. So a connection stores a public key on a subject that the bus's permissions
// open only to its own user, and signs each request. Hosts and gateways use a subject that lets them name any sender.
import { generateKeyPairSync, type KeyObject, randomUUID, sign } from 'node:crypto';
import type { SignerRecord } from '../../../schemas/records/signer.js';
import { HEADER, type HeaderList, headerValue } from '../../../schemas/values/headers.js';
import { isName } from '../../../schemas/values/names.js';
import { type Sender, senderToText, userSender } from '../../../schemas/values/sender.js';
import { isUnanswered } from '../connection/errors.js';
import type { Clients } from '../connection/open.js';
import type { JetStreamWriter } from '../connection/receipts.js';
import { asDenial } from '../connection/refusals.js';
import { encodeJson } from '../stored.js';
import { subjects } from '../streams/subjects.js';
import { type Request, signedText } from './signed-text.js';

/** The bus keeps only each user's latest keys, so a user's long connection stores a new one this often. */
const USER_KEY_MS = 3_600_000;
/** A key that the bus has refused is offered again this often, so that new roles take effect without a restart. */
const REFUSED_MS = 60_000;

interface StoredKey {
  privateKey: KeyObject;
  /** The key's sequence in its stream, and the public key. */
  reference: string;
}

type Kind = 'user' | 'proxy';

/** Names `sender` in a request's headers. Without one, the request is the connection's own. */
export function senderHeaders(sender: Sender | undefined): HeaderList {
  return sender ? [[HEADER.sender, senderToText(sender)]] : [];
}

export class Signer {
  readonly #keys = new Map<Kind, { key: Promise<StoredKey | undefined>; untilMs: number }>();

  constructor(private readonly clients: Pick<Clients, 'nc' | 'user'> & { js: JetStreamWriter }) {}

  /** The bus may have lost the keys, or have other permissions. */
  forgetKeys(): void {
    this.#keys.clear();
  }

  /** Whether the bus lets this connection name other senders. */
  async isProxy(): Promise<boolean> {
    return (await this.#key('proxy')) !== undefined;
  }

  /** Returns the headers to send. If the bus refuses the key, the sender is named but not proven. */
  async sign(request: Request): Promise<HeaderList> {
    const { nc, user } = this.clients;
    const isForAnother = headerValue(request.headers, HEADER.sender) !== undefined;
    // A bus without authentication takes any user name.
    if (!isForAnother && !(isName(user) && nc.info?.auth_required)) return request.headers;
    const headers = [...request.headers, ...senderHeaders(isForAnother ? undefined : userSender(user ?? ''))];
    const key = await this.#key(isForAnother ? 'proxy' : 'user');
    if (!key) return headers;
    const timeMs = Date.now();
    const signature = sign(null, signedText({ ...request, headers }, timeMs), key.privateKey);
    return [...headers, [HEADER.signature, `${key.reference} ${timeMs} ${signature.toString('base64url')}`]];
  }

  async #key(kind: Kind): Promise<StoredKey | undefined> {
    let entry = this.#keys.get(kind);
    if (!entry || Date.now() > entry.untilMs) {
      entry = { key: this.#storeKey(kind), untilMs: kind === 'user' ? Date.now() + USER_KEY_MS : Infinity };
      this.#keys.set(kind, entry);
    }
    try {
      return await entry.key;
    } catch (error) {
      if (asDenial(error)) {
        entry.untilMs = Math.min(entry.untilMs, Date.now() + REFUSED_MS);
        return undefined;
      }
      if (this.#keys.get(kind) === entry) this.#keys.delete(kind);
      // Users go on publishing while a bus waits for its migration, and so has no stream of keys.
      if (kind === 'user' && isUnanswered(error)) return undefined;
      throw error;
    }
  }

  async #storeKey(kind: Kind): Promise<StoredKey> {
    const { js, user = '' } = this.clients;
    const { publicKey, privateKey } = generateKeyPairSync('ed25519');
    // The last 32 bytes of this encoding are the key itself.
    const key = publicKey.export({ format: 'der', type: 'spki' }).subarray(-32).toString('base64url');
    const subject = subjects.signer(kind, kind === 'user' ? user : randomUUID());
    const { seq } = await js.publish(subject, encodeJson({ format: 1, key } satisfies SignerRecord));
    return { privateKey, reference: `${seq} ${key}` };
  }
}
