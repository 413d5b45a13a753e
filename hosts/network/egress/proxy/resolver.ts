// Looks names up with the host's resolver, which slirp4netns passes queries on to.
import { Resolver } from 'node:dns/promises';
import { LRUCache } from 'lru-cache';
import { UPLINK } from '../../addresses.js';

const CACHE_MS = 5000;
const MAX_CACHED = 1024;

const resolver = new Resolver({ timeout: 2000, tries: 3 });
resolver.setServers([UPLINK.dns]);
const answers = new LRUCache<string, Promise<string[]>>({ max: MAX_CACHED, ttl: CACHE_MS });

/** Returns the name's IPv4 addresses. A failure is not cached. */
export function resolveName(name: string): Promise<string[]> {
  const answer =
    answers.get(name) ??
    resolver.resolve4(name).catch((error: unknown) => {
      answers.delete(name);
      throw error;
    });
  answers.set(name, answer, { noUpdateTTL: true });
  return answer;
}
