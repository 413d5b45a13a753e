// `torpor audit vm`, `token` and `sender`: who did what, from the copy and the bus together.
import { existsSync } from 'node:fs';
import type { Command } from '@commander-js/extra-typings';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { Name } from '../../../schemas/values/names.js';
import type { Doubts, Question } from '../../audit/trail.js';
import { parseEventFilters } from '../../client/events.js';
import type { Torpor } from '../../client/index.js';
import { busCommand, type BusFlags, SENDER_HELP, withTypeAndPeriod } from '../command.js';
import { dbFileOf, dbOption } from '../flags/audit-copy.js';
import { interruption } from '../interrupt.js';
import { printEvents } from '../output/event-table.js';
import { formatCount, note } from '../output/print.js';
import { withClient } from '../with-client.js';

type TrailFlags = BusFlags & Omit<Question, 'signal'> & { db?: string; offline?: true };

const trailCommand = (name: string, description: string): Command<[], TrailFlags> =>
  withTypeAndPeriod(busCommand(name).description(`${description}; with --json, one CloudEvent a line`))
    .option('--offline', 'read only the copy, and not the newer events on the bus')
    .addOption(dbOption);

const vm = trailCommand('vm', 'print who did what to a VM')
  .argument('<name>', "the VM's name; it may have been deleted")
  .option('--sender <sender>', `only what this sender caused: ${SENDER_HELP}`)
  .action((name, flags) => printTrail({ ...flags, vm: name }));

const token = trailCommand('token', "print what one of the gateway's tokens did")
  .argument('<name>', "the token's name in the gateway's file, not its secret")
  .option('--vm <name>', 'only to this VM')
  .action((name, flags) => printTrail({ ...flags, sender: `token:${parse(Name, name, "token's name")}` }));

const sender = trailCommand('sender', 'print what a webhook, a VM, a user of the bus or any other sender did')
  .argument('<sender>', SENDER_HELP)
  .option('--vm <name>', 'only to this VM')
  .action((sender, flags) => printTrail({ ...flags, sender }));

export const trailCommands = [vm, token, sender];

async function printTrail(flags: TrailFlags): Promise<void> {
  const { vm, sender, type, since, until, db, offline } = flags;
  const question = { vm, sender, type, since, until };
  // A mistake is reported before anything is opened.
  parseEventFilters(question);
  const { CopyReader } = await import('../../audit/reader.js');
  const { Trail } = await import('../../audit/trail.js');
  const file = dbFileOf(flags);
  const copy = db || offline || existsSync(file) ? new CopyReader(file) : undefined;
  const answer = async (client?: Torpor): Promise<void> => {
    const signal = interruption();
    const trail = new Trail({ ...question, signal }, { copy, client });
    const count = await printEvents(trail.events(), flags);
    if (signal.aborted) return;
    if (count === 0) note('No event matches.');
    for (const doubt of describeDoubts(trail.doubts, file)) note(doubt);
  };
  try {
    await (offline ? answer() : withClient(flags, answer));
  } catch (cause) {
    if (!copy || !hasCode(cause, 'bus_unavailable')) throw cause;
    const message = `${messageOf(cause)} To read only the copy, add --offline.`;
    throw new TorporError('bus_unavailable', message, { cause });
  } finally {
    copy?.close();
  }
}

function describeDoubts(doubts: Doubts, file: string): string[] {
  const { unattributed, claimed, incidents, dropped, isOtherStream } = doubts;
  return [
    isOtherStream &&
      `${file} is a copy of another bus, or this bus's events were reset. The events of both are shown. Give this bus's copy with --db.`,
    dropped &&
      `The bus has dropped its events ${dropped.from} to ${dropped.to}, and they were not copied. Run "torpor audit sync" more often.`,
    incidents > 0 && `The copy has ${formatCount(incidents, 'incident')}. "torpor audit verify" lists them.`,
    unattributed > 0 && `Left out: ${formatCount(unattributed, 'event')} from before senders were recorded.`,
    claimed > 0 &&
      `Left out: ${formatCount(claimed, 'event')} with this sender as an unproven claim. "torpor audit sender unknown" shows them.`,
  ].filter((doubt) => typeof doubt === 'string');
}
