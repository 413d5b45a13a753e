// Describes an event in one row of a table.
import { z } from 'zod';
import { CALL_KINDS, callKindOf } from '../../../schemas/events/call-kinds.js';
import { EgressRefusal } from '../../../schemas/values/egress.js';
import { TunnelCounts } from '../../../schemas/values/tunnels.js';
import type { CloudEvent } from '../../client/index.js';
import { formatCount, formatMs } from './print.js';

/** The fields worth showing. They are read by name and not by the event's type, so that unknown types are described too. */
const ShownFields = z
  .object({
    verdict: z.string(),
    score: z.number(),
    action: z.string(),
    process: z.string(),
    reason: z.string(),
    generation: z.object({ token: z.string(), counter: z.number() }).nullable(),
    timings: z.object({ totalMs: z.number().optional() }),
    snapshot: z.string().nullable(),
    changed: z.array(z.string()),
    memoryLost: z.boolean(),
    promoted: z.object({ vm: z.string() }),
    replaced: z.string(),
    lostExecs: z.number(),
    guestEnd: z.string(),
    keepsFiles: z.boolean(),
    count: z.number(),
    signal: z.string().nullable(),
    principal: z.string(),
    counts: TunnelCounts,
    operation: z.string(),
    address: z.string(),
    op: z.string(),
    path: z.string(),
    to: z.string(),
    port: z.union([z.string(), z.number().transform((port) => `port:${port}`)]),
    link: z.string(),
    public: z.boolean(),
    command: z.union([z.array(z.string()), z.string()]),
    cwd: z.string(),
    user: z.string(),
    truncated: z.boolean(),
    attempts: z.number(),
    id: z.string(),
    key: z.string(),
    code: z.string(),
    exitCode: z.number(),
    error: z.object({ code: z.string() }),
  })
  .partial();
type ShownFields = z.infer<typeof ShownFields>;

/** Returns the event's time, VM, sequence, type and details. */
export function eventCells(event: CloudEvent): string[] {
  const refusal =
    event.type === 'torpor.network.refused' ? EgressRefusal.safeParse(event.data).data : undefined;
  const details = refusal ? describeRefusal(refusal) : describeFields(event);
  // The event's sequence is padded with zeros, which `Number` removes.
  const sequence = event.sequence === undefined ? '-' : String(Number(event.sequence));
  const type = event.type.replace(/^torpor\./, '');
  return [event.time, event.subject, sequence, type, details.filter(Boolean).join(', ')];
}

/** Who caused the event, in the form that `--sender` takes. A claim is never shown in that form. */
export function senderText({ authtype, authid = '', authclaimed }: CloudEvent): string {
  if (authtype === undefined) return '(not recorded)';
  if (authclaimed !== undefined) return `${word(authtype)} (claims to be ${quoted(authclaimed)})`;
  if (['system', 'unknown', 'unauthenticated'].includes(authtype)) return authtype;
  return `${authtype === 'api_key' ? 'token' : word(authtype)}:${word(authid)}`;
}

const REFUSAL_REASONS = {
  name: 'not in the policy',
  address: 'resolves to a closed address',
  unnamed: 'no host name',
  request: 'request not allowed',
  certificate: 'certificate not verified',
};

/** The guest wrote the name. */
function describeRefusal({
  protocol,
  name,
  address,
  port,
  reason,
  count,
}: EgressRefusal): (string | false)[] {
  const target = `${word(name ?? address ?? '')}${port === undefined ? '' : `:${port}`}`;
  return [`${protocol} ${target}`, REFUSAL_REASONS[reason], count > 1 && `${count} refusals`];
}

function describeFields(event: CloudEvent): (string | number | false | null | undefined)[] {
  const data: ShownFields = ShownFields.safeParse(event.data).data ?? {};
  const isRestore = event.type === 'torpor.vm.restored';
  const totalMs = data.timings?.totalMs;
  return [
    data.operation,
    data.address && `from ${data.address}`,
    data.link,
    data.public && 'public',
    data.verdict,
    data.score !== undefined && `score ${data.score}`,
    data.action && `${data.action} ${data.process ?? 'processes'}`,
    ...describeCall(data),
    data.promoted ? `promotion of ${data.promoted.vm}` : data.reason,
    data.count !== undefined && data.count > 1 && `${data.count} times`,
    data.guestEnd,
    data.keepsFiles !== undefined && (data.keepsFiles ? 'boots from its disk' : 'goes back to its snapshot'),
    data.replaced && `kept ${data.replaced}`,
    data.lostExecs && `${data.lostExecs} execs lost`,
    data.memoryLost && 'memory was lost',
    data.changed?.join(' '),
    isRestore && data.generation && `generation ${data.generation.counter}, token ${data.generation.token}`,
    !isRestore && (data.snapshot === null ? 'checkpoint' : data.snapshot),
    data.id ?? data.key,
    data.attempts !== undefined && data.attempts > 1 && `${data.attempts} attempts`,
    data.principal && data.principal !== event.authid && `claims to be ${quoted(data.principal)}`,
    ...(data.counts ? describeCounts(data.counts) : []),
    data.exitCode !== undefined && `exit ${data.exitCode}`,
    data.signal,
    data.code ?? data.error?.code,
    totalMs !== undefined && formatMs(totalMs),
  ];
}

/** What a host has recorded of a command or a call. The caller wrote all of it. */
function describeCall(data: ShownFields): (string | false | undefined)[] {
  const { op, path, to, port, command, cwd, user, truncated } = data;
  const operands = [op, path, to !== undefined ? 'to' : undefined, to, port, command].flat();
  return [
    operands.flatMap((operand) => (operand === undefined ? [] : [word(operand)])).join(' '),
    op !== undefined && data.process !== undefined && `process ${word(data.process)}`,
    cwd !== undefined && `in ${word(cwd)}`,
    user !== undefined && `as ${word(user)}`,
    truncated && 'cut short',
  ];
}

function describeCounts({ calls, bytesIn, bytesOut }: TunnelCounts): string[] {
  const countsOf = (kind: string | undefined): [string, number][] =>
    Object.entries(calls).filter(([op]) => callKindOf(op) === kind);
  const totals = CALL_KINDS.map((kind) =>
    formatCount(
      countsOf(kind).reduce((sum, [, count]) => sum + count, 0),
      kind,
    ),
  );
  const others = countsOf(undefined).map(([op, count]) => `${count} ${word(op)}`);
  return [...totals, ...others, `${bytesIn} bytes in`, `${bytesOut} bytes out`];
}

/** Quotes any text that could be taken for more than one word, or for another detail of the row. */
function word(text: string): string {
  return /^[\w./~@%+=:-]+$/.test(text) ? text : quoted(text);
}

/** Shows every invisible character as an escape, including those that reverse the direction of text. */
function quoted(text: string): string {
  return JSON.stringify(text).replace(
    /[\p{C}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${(character.codePointAt(0) ?? 0).toString(16)}}`,
  );
}
