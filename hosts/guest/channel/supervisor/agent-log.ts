import { LOG_BUFFER_CHARACTERS, type Report } from '../../../../schemas/guest/agent-requests.js';
import { SLOT } from '../../../../schemas/guest/relay.js';
import type { LogPosition } from '../../../../schemas/guest/supervisor-state.js';
import {
  appendToLog,
  FIRST_POSITION,
  type Piece,
  tailOf,
  textAfter,
} from '../../../../src/supervisor/log.js';
import type { Redactor } from '../../../../src/supervisor/redactor.js';
import type { Relay } from './relay.js';

/** The agent's output that the bus does not have yet. The guest keeps its bytes until the bus has. */
export class AgentLog {
  /** The guest has output that it has not sent. */
  hasNews = false;
  #stored = FIRST_POSITION;
  #latest = FIRST_POSITION;
  /** The text that ends at `#latest`. */
  #text = '';
  #from = 0;

  constructor(private readonly relay: Relay) {}

  get tail(): string {
    return tailOf(this.#latest);
  }

  get report(): Report['log'] {
    return { from: this.#from, end: this.#latest.end, text: this.#text.slice(-LOG_BUFFER_CHARACTERS) };
  }

  /** Goes on from the position that the guest has kept. */
  load(position: LogPosition = FIRST_POSITION): void {
    this.#stored = this.#latest = position;
    this.#from = position.end;
    this.#text = '';
  }

  append(piece: Piece, redactor: Redactor): void {
    const { position, text } = appendToLog(this.#latest, piece, redactor);
    const hasGap = position.end - text.length > this.#latest.end;
    this.#text = (hasGap ? '' : this.#text) + text;
    // Trimming copies the whole text, so it waits until the text is twice the limit.
    if (this.#text.length > 2 * LOG_BUFFER_CHARACTERS) this.#text = this.report.text;
    this.#latest = position;
  }

  /** The bus has the log up to `end`. */
  confirm(end: number): void {
    const latest = this.#latest;
    this.#text = textAfter({ end: latest.end, text: this.#text }, end);
    this.#from = Math.min(Math.max(this.#from, end), latest.end);
    if (this.#text !== '' || latest === this.#stored) return;
    this.relay.order({ kind: 'dropOutput', value: latest.offset });
    this.#keep(latest);
  }

  /** Drops all output so far. */
  forget(): void {
    this.load({ ...FIRST_POSITION, end: this.#latest.end });
    this.relay.order({ kind: 'forgetOutput' });
    this.#keep(this.#latest);
  }

  #keep(position: LogPosition): void {
    this.#stored = position;
    this.relay.order({ kind: 'keep', id: SLOT.log, bytes: Buffer.from(JSON.stringify(position)) });
  }
}
