import type { Connection } from '../connection/connection.js';
import { type Stream, streamsOf } from '../storage/stream.js';
import { subjects } from './subjects.js';

/** How many messages each queue holds. The inbox's count includes answered ones that no stored snapshot covers. */
export async function readDepths(bus: Connection): Promise<Record<string, number>> {
  const streams = streamsOf(bus);
  const count = async (stream: Stream): Promise<number> => (await stream.info()).state.messages;
  const [{ state }, urgent, control, dead, held] = await Promise.all([
    streams.inbox.info(subjects.commands),
    count(streams.commands),
    count(streams.control),
    count(streams.dead),
    count(streams.held),
  ]);
  const commands = Object.values(state.subjects ?? {}).reduce((sum, each) => sum + each, 0);
  return {
    commands: commands + urgent,
    control,
    inbox: state.messages - commands - held,
    // A dead letter is two messages, the letter and its body. A held letter's body is still in the inbox's stream.
    dead: Math.ceil(dead / 2) + held,
  };
}
