// Answers the guest's DNS queries from the policy. No part of a query is ever passed on.
import dnsPacket, { type Answer, type Question } from 'dns-packet';
import { hostNameOf, type Policy } from './policy.js';
import type { Refusals } from './refusals.js';

const TTL_SECONDS = 5;
/** An answer fits in a datagram of this size, so no client needs TCP. */
const MAX_BYTES = 512;
const CODE = { noError: 0, serverFailure: 2, noSuchName: 3 };

interface DnsDeps {
  policy: Policy;
  refusals: Refusals;
}

/** Returns undefined for a datagram that is not a query with one question. */
export async function answerQuery(deps: DnsDeps, datagram: Buffer): Promise<Buffer | undefined> {
  try {
    const { id, type, questions = [] } = dnsPacket.decode(datagram);
    const [question] = questions;
    if (type !== 'query' || !question || questions.length > 1) return undefined;
    const { code, addresses = [] } = await outcomeOf(deps, question);
    const flags = dnsPacket.RECURSION_DESIRED | dnsPacket.RECURSION_AVAILABLE | code;
    const answers = addresses.map((data): Answer => ({
      type: 'A',
      name: question.name,
      ttl: TTL_SECONDS,
      data,
    }));
    const packet = { id, type: 'response' as const, flags, questions, answers };
    while (answers.length > 1 && dnsPacket.encodingLength(packet) > MAX_BYTES) answers.pop();
    return dnsPacket.encode(packet);
  } catch {
    // The library throws on a malformed packet.
    return undefined;
  }
}

async function outcomeOf(
  { policy, refusals }: DnsDeps,
  question: Question,
): Promise<{ code: number; addresses?: string[] }> {
  const name = hostNameOf(question.name);
  if (name === undefined || !policy.mayLookUp(name)) {
    // A client asks for both kinds of address at once, and that is one refusal.
    if (question.type !== 'AAAA') refusals.report({ reason: 'name', protocol: 'dns', name: question.name });
    return { code: CODE.noSuchName };
  }
  if (question.type !== 'A') return { code: CODE.noError };
  try {
    return { code: CODE.noError, addresses: await policy.lookUp(name) };
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ENODATA') return { code: CODE.noError };
    return { code: code === 'ENOTFOUND' ? CODE.noSuchName : CODE.serverFailure };
  }
}
