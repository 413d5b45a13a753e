// Which VM an event is for. It does no I/O.
import { createHash } from 'node:crypto';
import type { Route, Target } from '../../../schemas/config/gateway.js';
import { matches } from '../../access/patterns.js';
import type { Payload } from './payload.js';
import type { Arrival } from './provider.js';

const [READABLE_CHARACTERS, HASH_CHARACTERS] = [16, 24];
const PLACEHOLDER = /\{([^{}]+)\}/g;

interface Destination {
  vm: string;
  route: Route;
  signal: { key: string; data: Record<string, unknown> } | undefined;
}

/** The first route that fits. One does not if the payload lacks a field that it takes a name or a key from. */
export function destinationOf(routes: Route[], arrival: Arrival): Destination | undefined {
  const { type, payload } = arrival;
  for (const route of routes) {
    const { types, where = {}, unless = {}, signal } = route;
    const holds = ([path, wanted]: [string, (string | number | boolean)[]]): boolean => {
      const text = payload.text(path) ?? (payload.at(path) instanceof Object ? '' : undefined);
      return wanted
        .map(String)
        .some(
          (pattern) => spells(pattern, payload.at(path)) || (text !== undefined && matches(pattern, text)),
        );
    };
    // "pull_request" is also each of its actions.
    if (types && !types.some((pattern) => matches(pattern, type) || type.startsWith(`${pattern}.`))) continue;
    if (!Object.entries(where).every(holds) || Object.entries(unless).some(holds)) continue;
    if (!route.vm) return undefined;
    const [vm, key] = [nameFor(route.vm, arrival), signal && filledIn(signal.key, payload)];
    if (vm === undefined || (signal && key === undefined)) continue;
    const fields = Object.entries(signal?.data ?? {}).map(([name, path]): [string, unknown] => [
      name,
      payload.at(path),
    ]);
    return {
      vm,
      route,
      signal:
        key === undefined ? undefined : { key, data: signal?.data ? Object.fromEntries(fields) : { type } },
    };
  }
  return undefined;
}

/** The file's values are text, and `1.10` or `True` there still equals the payload's `1.1` or `true`. */
function spells(pattern: string, value: unknown): boolean {
  if (typeof value === 'number') return pattern.trim() !== '' && Number(pattern) === value;
  return (typeof value === 'boolean' || value === null) && pattern.toLowerCase() === String(value);
}

/** VMs have been created under these names, so they must never change. */
function nameFor({ name, by, pool }: Target, { id, payload }: Arrival): string | undefined {
  if (by === undefined && pool === undefined) return name;
  const values = by?.map((path) => payload.text(path)) ?? [id];
  if (values.some((value) => !value)) return undefined;
  const hash = createHash('sha256')
    .update(JSON.stringify([name, ...values]))
    .digest('hex');
  if (pool !== undefined) return `${name}-${(Number.parseInt(hash.slice(0, 12), 16) % pool) + 1}`;
  const readable = values
    .join('-')
    .slice(-READABLE_CHARACTERS)
    .replace(/[^A-Za-z0-9]/g, '-');
  return `${name}-${readable}-${hash.slice(0, HASH_CHARACTERS)}`;
}

function filledIn(template: string, payload: Payload): string | undefined {
  const isWhole = [...template.matchAll(PLACEHOLDER)].every(
    ([, path = '']) => payload.text(path) !== undefined,
  );
  return isWhole ? template.replace(PLACEHOLDER, (_, path: string) => payload.text(path) ?? '') : undefined;
}
