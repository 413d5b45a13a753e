// What a worker and the guest's PID 1 say to each other about the agent: orders one way, and events the other.
// "The agent's relay" in docs/tunnels.md gives each record's meaning. init/agent/agent.h has the same numbers.
import { z } from 'zod';
import { MIB } from '../limits.js';
import { NumberField, TextField } from '../tunnel/field-types.js';
import { ProtocolError } from '../tunnel/packets.js';

/** A kind's number is its index here. */
export const ORDERS = [
  'commit',
  'recall',
  'keep',
  'alarm',
  'write',
  'writeUrgent',
  'take',
  'close',
  'stage',
  'writeStaged',
  'unstage',
  'splitNextWrites',
  'launch',
  'kill',
  'awaitBlocked',
  'note',
  'readOutput',
  'dropOutput',
  'forgetOutput',
  'announce',
  'secrets',
  'setRoute',
  'killAll',
  'advanceClock',
  'limitMemory',
  'thaw',
  'freeze',
  'describe',
] as const;

export const EVENTS = [
  'done',
  'time',
  'kept',
  'alarm',
  'opened',
  'data',
  'ended',
  'exited',
  'blocked',
  'hasOutput',
  'output',
  'restored',
  'diskWrites',
  'cpuinfo',
] as const;

/** What the guest keeps for the worker, and does not read. Each is JSON, and those that have secrets are encrypted. */
export const SLOT = { state: 0, announcement: 1, secrets: 2, log: 3 } as const;

/** The `id` of an `output` event. A note is a line of the supervisor's own, and follows each end of the agent. */
export const OUTPUT = { stdout: 0, stderr: 1, note: 2 } as const;

/** The guest stops reading the agent's connections while it keeps this much of their requests. */
export const MAX_KEPT_BYTES = 32 * MIB;

export interface RelayRecord<Kind> {
  kind: Kind;
  id: number;
  value: number;
  bytes: Buffer;
}
export type Order = RelayRecord<(typeof ORDERS)[number]>;
export type RelayEvent = RelayRecord<(typeof EVENTS)[number]>;
export type Given<T extends RelayRecord<string>> = Pick<T, 'kind'> & Partial<T>;

export const RECORD_HEADER_BYTES = 17;
const MAX_RECORD_BYTES = 8 * MIB;
const NOTHING = Buffer.alloc(0);

/** Returns the parts to write, so that the bytes are not copied. */
export function encodeRecord<Kind extends string>(
  kinds: readonly Kind[],
  { kind, id = 0, value = 0, bytes = NOTHING }: Given<RelayRecord<Kind>>,
): Buffer[] {
  const header = Buffer.allocUnsafe(RECORD_HEADER_BYTES);
  header.writeUInt8(kinds.indexOf(kind), 0);
  header.writeUInt32LE(id, 1);
  header.writeBigInt64LE(BigInt(Math.ceil(value)), 5);
  header.writeUInt32LE(bytes.length, 13);
  return [header, bytes];
}

/** Returns the record at the start of `data`, once all of it is there. Its bytes share the memory of `data`. */
export function decodeRecord<Kind extends string>(
  kinds: readonly Kind[],
  data: Buffer,
): RelayRecord<Kind> | undefined {
  if (data.length < RECORD_HEADER_BYTES) return undefined;
  const [kind, value, size] = [
    kinds[data.readUInt8(0)],
    Number(data.readBigInt64LE(5)),
    data.readUInt32LE(13),
  ];
  if (kind === undefined || size > MAX_RECORD_BYTES || !Number.isSafeInteger(value) || value < 0)
    throw new ProtocolError('a record has a wrong header');
  const bytes = data.subarray(RECORD_HEADER_BYTES, RECORD_HEADER_BYTES + size);
  return bytes.length < size ? undefined : { kind, id: data.readUInt32LE(1), value, bytes };
}

/** The fields of an `exited` event. */
export const AgentExit = z
  .object({
    code: NumberField.pipe(z.int().min(0).max(255)),
    signal: TextField.pipe(z.string().max(16)).optional(),
    cause: TextField.pipe(z.enum(['out_of_memory', 'power_off', 'reboot'])).optional(),
  })
  .transform(({ code, signal = null, cause }) => ({ exitCode: code, signal, cause }));
export type AgentExit = z.infer<typeof AgentExit>;
