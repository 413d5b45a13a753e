import type { Connection } from '../connection/connection.js';
import { streamInfo } from '../storage/messages.js';
import { STREAM } from './definitions.js';
import { subjects } from './subjects.js';

/** How many messages each queue holds. The inbox's count includes answered ones that no stored snapshot covers. */
export async function readDepths(bus: Connection): Promise<Record<string, number>> {
  const count = async (stream: string): Promise<number> => (await streamInfo(bus, stream)).state.messages;
  const [{ state }, urgent, control, dead, held] = await Promise.all([
    streamInfo(bus, STREAM.inbox, subjects.commands),
    count(STREAM.commands),
    count(STREAM.control),
    count(STREAM.dead),
    count(STREAM.held),
  ]);
  const commands = Object.values(state.subjects ?? {}).reduce((sum, each) => sum + each, 0);
  return {
    commands: commands + urgent,
    control,
    inbox: state.messages - commands - held,
    // A dead letter is two messages.
    dead: Math.ceil(dead / 2) + held,
  };
}
