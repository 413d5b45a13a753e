// Chooses the VM, and any signal, for a webhook's event from the routes in the gateway's file. It does no I/O.
import type { Route, Target } from '../../../schemas/config/gateway.js';
import {
  FILLED_LABEL_CHARACTERS,
  hasPlaceholder,
  PLACEHOLDER,
  type RouteOptions,
} from '../../../schemas/config/route-options.js';
import { matches } from '../../../schemas/values/patterns.js';
import { vmNameOf } from '../routed-vm-name.js';
import type { Payload } from './payload.js';
import type { WebhookEvent } from './provider.js';

/** The route that took an event, and its place in the file, counted from 1. */
interface Match {
  route: Route;
  number: number;
}

export interface Destination extends Match {
  vm: string;
  signal: { key: string; data: Record<string, unknown> } | undefined;
}

/**
 * Uses the first route that matches. A route is skipped if the payload lacks a field that its VM name or signal key
 * needs. The result has no `vm` if its route ignores the event.
 */
export function destinationOf(
  routes: Route[],
  event: WebhookEvent,
): Destination | (Match & { vm?: never }) | undefined {
  const { type, payload } = event;
  const isMet = ([path, wanted]: [string, (string | number | boolean)[]]): boolean =>
    wanted.some((pattern) => fieldMatches(payload, path, String(pattern)));
  for (const [index, route] of routes.entries()) {
    const { types, where = {}, unless = {}, signal } = route;
    // The type "pull_request" also matches each of its actions, such as "pull_request.opened".
    if (types && !types.some((pattern) => matches(pattern, type) || type.startsWith(`${pattern}.`))) continue;
    if (!Object.entries(where).every(isMet) || Object.entries(unless).some(isMet)) continue;
    const match = { route, number: index + 1 };
    if (!route.vm) return match;
    const vm = vmNameFor(route.vm, event);
    const key = signal && fillInIfComplete(signal.key, payload);
    if (vm === undefined || (signal && key === undefined)) continue;
    if (key === undefined) return { ...match, vm, signal: undefined };
    const fields =
      signal?.data && Object.entries(signal.data).map(([name, path]) => [name, payload.at(path)] as const);
    return { ...match, vm, signal: { key, data: fields ? Object.fromEntries(fields) : { type } } };
  }
  return undefined;
}

/** Fills in the labels. A label is only a note, so a path that the payload lacks gives empty text. */
export function vmOptionsFor(options: RouteOptions, payload: Payload): RouteOptions {
  if (!options.labels) return options;
  const fill = (template: string): string =>
    fillIn(template, payload)
      .slice(0, FILLED_LABEL_CHARACTERS)
      .replace(/[\p{Cc}\p{Surrogate}]/gu, ' ');
  const labels = Object.entries(options.labels).map(
    ([name, value]) => [name, hasPlaceholder(value) ? fill(value) : value] as const,
  );
  return { ...options, labels: Object.fromEntries(labels) };
}

/** An object or an array counts as empty text, so that the pattern "*" matches it. */
function fieldMatches(payload: Payload, path: string, pattern: string): boolean {
  const text = payload.text(path) ?? (payload.at(path) instanceof Object ? '' : undefined);
  return equalsAsValue(pattern, payload.at(path)) || (text !== undefined && matches(pattern, text));
}

/** Values in the gateway's file are read as text, but `1.10` or `True` there still equals the payload's `1.1` or `true`. */
function equalsAsValue(pattern: string, value: unknown): boolean {
  if (typeof value === 'number') return pattern.trim() !== '' && Number(pattern) === value;
  return (typeof value === 'boolean' || value === null) && pattern.toLowerCase() === String(value);
}

/** Gives one VM for each value of the fields in `by`, or with `pool` one of that many VMs, chosen by a hash. */
function vmNameFor({ name, by, pool }: Target, { id, payload }: WebhookEvent): string | undefined {
  if (by === undefined && pool === undefined) return name;
  const values = by?.map((path) => payload.text(path)) ?? [id];
  return values.some((value) => !value) ? undefined : vmNameOf(name, values, pool);
}

function fillInIfComplete(template: string, payload: Payload): string | undefined {
  const paths = [...template.matchAll(PLACEHOLDER)].map(([, path = '']) => path);
  const hasAll = paths.every((path) => payload.text(path) !== undefined);
  return hasAll ? fillIn(template, payload) : undefined;
}

function fillIn(template: string, payload: Payload): string {
  return template.replace(PLACEHOLDER, (_, path: string) => payload.text(path) ?? '');
}
