import { z } from 'zod';
import { Name, Traceparent } from '../values/names.js';
import { Sender } from '../values/sender.js';
import { Position } from './position.js';

/** The command or message that caused a change: its request id, and where the bus stored it. */
export const Cause = z.object({
  id: Name,
  position: Position,
  traceparent: Traceparent.optional(),
  /** A request that an earlier release queued has none. */
  sender: Sender.optional(),
  /** Set if the command is not in the inbox's stream: the last sequence of that stream before the command. */
  afterSeq: z.int().min(0).optional(),
});
export type Cause = z.infer<typeof Cause>;

/** What an event says of its cause, which can also be a tunnel. */
export type EventCause = Pick<Cause, 'id' | 'traceparent' | 'sender'>;
