import { appendFileSync, renameSync } from 'node:fs';

const FILE = '/run/torpor/agent.log';
/** The log is in memory, and so in every snapshot. */
const ROTATE_BYTES = 128 * 1024;
const TAIL_BYTES = 1000;

/** The agent's recent output, for a person to read with exec and for the error that a crash gives. */
export class AgentLog {
  #bytes = 0;
  #tail = Buffer.alloc(0);

  write(data: Buffer): void {
    this.#tail = Buffer.concat([this.#tail, data.subarray(-TAIL_BYTES)]).subarray(-TAIL_BYTES);
    try {
      if (this.#bytes > ROTATE_BYTES) {
        this.#bytes = 0;
        renameSync(FILE, `${FILE}.1`);
      }
      appendFileSync(FILE, data);
      this.#bytes += data.length;
    } catch (error) {
      // The agent can remove or fill the folder. That costs it its log and nothing else.
      console.error(error);
    }
  }

  /** The end of what was written since the last call. */
  takeTail(): string {
    const tail = this.#tail.toString().trim();
    this.#tail = Buffer.alloc(0);
    return tail;
  }
}
