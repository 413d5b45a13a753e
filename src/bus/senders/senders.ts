// Finds out who sent a request, from the signature that signer.ts gave it.
import { createPublicKey, type KeyObject, verify } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { LIMITS } from '../../../schemas/limits.js';
import { SignerRecord } from '../../../schemas/records/signer.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { hasCode } from '../../../schemas/errors.js';
import { HEADER, headerValue } from '../../../schemas/values/headers.js';
import { senderFromText, senderToText, unproven, userSender } from '../../../schemas/values/sender.js';
import type { Stream } from '../storage/stream.js';
import type { Attribution, Message } from '../stored.js';
import { subjects } from '../streams/subjects.js';
import { type Request, signedText } from './signed-text.js';

/** A copy of a signed request does no work while its id is remembered. Its signature must expire before that. */
const SIGNATURE_MS = (LIMITS.outcomeDays * 86_400_000) / 2;
const CACHED_KEYS = 10_000;
const SIGNATURE = /^(\d{1,15}) ([\w-]{43}) (\d{1,15}) ([\w-]{86})$/;

interface KnownKey {
  publicKey: KeyObject;
  /** The subject on which the bus let the key be stored. */
  subject: string;
}

export class Senders {
  readonly #keys = new LRUCache<string, KnownKey>({ max: CACHED_KEYS });

  constructor(private readonly stream: Stream) {}

  /** Adds its sender to a stored command or message. */
  async identify(message: Message): Promise<Message> {
    return { ...message, ...(await this.of(message, message.position.timeUs / 1000)) };
  }

  /** `arrivedMs` is when the bus got the request. */
  async of(request: Request, arrivedMs = Date.now()): Promise<Attribution> {
    const claim = headerValue(request.headers, HEADER.sender);
    const subject = claim && (await this.#subjectOfSigner(request, arrivedMs));
    if (!claim || !subject) return { sender: unproven(claim), isProxied: false };
    const [, , kind, name = ''] = subject.split('.');
    if (kind === 'proxy') return { sender: senderFromText(claim), isProxied: true };
    const isOwnName = kind === 'user' && claim === senderToText(userSender(name));
    return { sender: isOwnName ? userSender(name) : unproven(claim), isProxied: false };
  }

  /** Undefined unless the request has a valid signature by a stored key. */
  async #subjectOfSigner(request: Request, arrivedMs: number): Promise<string | undefined> {
    const header = headerValue(request.headers, HEADER.signature) ?? '';
    const [, seq, key = '', time, signature = ''] = SIGNATURE.exec(header) ?? [];
    if (!Number(seq) || Math.abs(arrivedMs - Number(time)) > SIGNATURE_MS) return undefined;
    const known = this.#keys.get(`${seq} ${key}`) ?? (await this.#readKey(Number(seq), key));
    const text = signedText(request, Number(time));
    return known && verify(null, text, known.publicKey, Buffer.from(signature, 'base64url'))
      ? known.subject
      : undefined;
  }

  async #readKey(seq: number, key: string): Promise<KnownKey | undefined> {
    const stored = await this.stream.next(subjects.signer(), seq);
    try {
      if (!stored || parseStored(SignerRecord, stored.data, 'key').key !== key) return undefined;
    } catch (error) {
      // Any user can store anything under its own name, and that must not hold up a lane.
      if (hasCode(error, 'internal', 'incompatible')) return undefined;
      throw error;
    }
    const publicKey = createPublicKey({ key: { kty: 'OKP', crv: 'Ed25519', x: key }, format: 'jwk' });
    const known = { publicKey, subject: stored.subject };
    this.#keys.set(`${seq} ${key}`, known);
    return known;
  }
}
