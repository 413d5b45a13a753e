import { z } from 'zod';
import { LIMITS } from '../limits.js';
import {
  type HostPattern,
  normalizeHostPattern,
  parseHostPattern,
  problemWithHostPattern,
} from './host-names.js';

/** No allow-list can open the host's loopback, addresses that lead to it, or the link between guest and host. */
export const NEVER_OPEN = ['0.0.0.0/8', '127.0.0.0/8', '192.0.0.0/24', '224.0.0.0/3'];

/** Each of these ranges is closed, except for the allow-list entries that lie within it. */
export const PRIVATE_RANGES = [
  '10.0.0.0/8',
  '100.64.0.0/10',
  '169.254.0.0/16',
  '172.16.0.0/12',
  '192.168.0.0/16',
  '198.18.0.0/15',
  '168.63.129.16', // Azure's machine agent
];

/** Parses an IPv4 range such as `10.0.0.0/8`, or a single address, into its first and last address as numbers. */
export function rangeOf(text: string): { first: number; last: number } {
  const [address = '', bits = '32'] = text.split('/');
  const first = address.split('.').reduce((sum, part) => sum * 256 + Number(part), 0);
  return { first, last: first + 2 ** (32 - Number(bits)) - 1 };
}

export function isWithin(inner: string, outer: string): boolean {
  const small = rangeOf(inner);
  const large = rangeOf(outer);
  return small.first >= large.first && small.last <= large.last;
}

function problemWith(entry: string): string | undefined {
  if (entry === 'public' || entry === 'dns') return undefined;
  if (/^\*(:\d+)?$/.test(entry)) return 'for every name, use "public"';
  if (/^[\d.]+(\/\d+)?:\d+$/.test(entry))
    return 'an address opens all of its ports, so leave the port out; only a name takes one';
  if (!isRange(entry)) {
    const isMeantAsName = /^\S*[a-z*]\S*$/i.test(entry) && entry.includes('.');
    if (isMeantAsName) return problemWithHostPattern(entry);
    return 'use "public", "dns", a name such as "api.example.com", an IPv4 address or a range such as "10.1.0.0/16"';
  }
  const { first, last } = rangeOf(entry);
  if (first % (last - first + 1) !== 0)
    return 'a range starts at its first address, as "10.1.0.0/16" does; for one address, leave out the "/"';
  if (NEVER_OPEN.some((closed) => isWithin(entry, closed)))
    return "loopback, multicast and 192.0.0.0/24 cannot be opened; have the service listen on another of the host's addresses, and name that";
  return undefined;
}

function normalizedAndChecked(problemOf: (entry: string) => string | undefined): z.ZodString {
  return z
    .string()
    .overwrite(normalizeHostPattern)
    .superRefine((entry, context) => {
      const message = problemOf(entry);
      if (message !== undefined) context.addIssue({ code: 'custom', message });
    });
}

const Entry = normalizedAndChecked(problemWith);
/** A name or a wildcard, with an optional port. */
export const HostName = normalizedAndChecked(problemWithHostPattern);

const TOO_LONG = `an allow-list has at most ${LIMITS.networkEntries} entries; join some into wider ranges or wildcards`;
const AllowList = z.array(Entry).refine(({ length }) => length <= LIMITS.networkEntries, TOO_LONG);

/** A VM's network policy: the addresses and names that its guest may reach. */
export const Network = z.union(
  [z.enum(['public', 'none']), AllowList],
  'use "public", "none" or an allow-list such as ["public", "10.1.0.0/16"]',
);
export type Network = z.infer<typeof Network>;

export function entriesOf(network: Network): string[] {
  if (Array.isArray(network)) return network;
  return network === 'public' ? [network] : [];
}

/** Whether an entry is an address or a range. */
export function isRange(entry: string): boolean {
  return z.regexes.ipv4.test(entry) || z.regexes.cidrv4.test(entry);
}

export function isOneAddress(range: string): boolean {
  const { first, last } = rangeOf(range);
  return first === last;
}

/** Whether the guest may look up any name. */
export function opensDns(entries: string[]): boolean {
  return entries.includes('public') || entries.includes('dns');
}

/** The names that open something. Beside `public` a name adds nothing. */
export function namesOf(entries: string[]): HostPattern[] {
  if (entries.includes('public')) return [];
  return entries.filter((entry) => entry !== 'dns' && !isRange(entry)).map(parseHostPattern);
}
