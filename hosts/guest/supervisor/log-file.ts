import { appendFileSync, renameSync } from 'node:fs';

const FILE = '/run/torpor/agent.log';
/** The file is in memory, and so in every snapshot. */
const ROTATE_CHARACTERS = 128 * 1024;

let written = 0;

/** The agent's recent output, for programs in the guest. */
export function appendToLogFile(text: string): void {
  try {
    if (written > ROTATE_CHARACTERS) {
      written = 0;
      renameSync(FILE, `${FILE}.1`);
    }
    appendFileSync(FILE, text);
    written += text.length;
  } catch (error) {
    // The agent can remove or fill the folder. That costs it this file and nothing else.
    console.error(error);
  }
}
