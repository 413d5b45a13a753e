import { once } from 'node:events';
import type { CloudEvent } from '../../client/index.js';
import { eventCells, senderText } from './event-text.js';
import { printJsonLine, printRow } from './print.js';

const HEADINGS = ['TIME', 'NAME', 'SEQ', 'TYPE', 'SENDER', 'DETAILS'];
/** Rows are printed as they come, so the columns cannot be fitted to them. */
const WIDTHS = [24, 16, 4, 20, 16];

/** Prints a row or a line of JSON for each event, no faster than stdout is read. Returns how many there were. */
export async function printEvents(
  events: AsyncIterable<CloudEvent>,
  { json }: { json?: boolean },
): Promise<number> {
  let count = 0;
  if (process.stdout.isTTY && !json) printRow(HEADINGS, WIDTHS);
  for await (const event of events) {
    count++;
    if (json) printJsonLine(event);
    else {
      const cells = eventCells(event);
      printRow([...cells.slice(0, -1), senderText(event), ...cells.slice(-1)], WIDTHS);
    }
    // The wait fails if the reader has gone, as after `| head`.
    if (process.stdout.writableNeedDrain && !(await once(process.stdout, 'drain').catch(() => false))) break;
  }
  return count;
}
