import { StringDecoder } from 'node:string_decoder';
import { LOG_BUFFER_CHARACTERS, type Report } from '../../../schemas/guest/agent-requests.js';
import type { Stream } from './process.js';
import type { Redactor } from '../channel/redactor.js';

const TAIL_CHARACTERS = 1000;

/** The agent's output that the host has not confirmed, and its end for the error that a crash gives. */
export class AgentLog {
  readonly #redactor: Redactor;
  readonly #onWrite: (text: string) => void;
  readonly #streams = {
    stdout: { decoder: new StringDecoder(), rest: '' },
    stderr: { decoder: new StringDecoder(), rest: '' },
  };
  #text = '';
  /** Counts all that was ever written. */
  #end = 0;
  #from = 0;
  #tail = '';

  constructor(redactor: Redactor, onWrite: (text: string) => void) {
    this.#redactor = redactor;
    this.#onWrite = onWrite;
  }

  write(name: Stream, data: Buffer): void {
    const stream = this.#streams[name];
    const [safe, rest] = this.#redactor.split(stream.rest + stream.decoder.write(data));
    stream.rest = rest;
    this.#tail = (this.#tail + safe).slice(-TAIL_CHARACTERS);
    this.#append(safe);
  }

  /** A line of the supervisor's own. */
  note(line: string): void {
    this.#append(`[torpor] ${line}\n`);
  }

  /** For an agent that has ended: the last that it wrote. */
  takeTail(): string {
    const rest = Object.values(this.#streams)
      .map((stream) => stream.rest)
      .join('');
    for (const stream of Object.values(this.#streams)) stream.rest = '';
    const tail = this.#tail + rest;
    this.#append(tail === '' || tail.endsWith('\n') ? rest : `${rest}\n`);
    this.#tail = '';
    return tail.trim();
  }

  /** Forgets all before `from`, and gives the rest. */
  read(from = 0): Report['log'] {
    this.#text = this.#text.slice(Math.max(0, this.#text.length - Math.max(0, this.#end - from)));
    this.#from = Math.min(Math.max(this.#from, from), this.#end);
    return { from: this.#from, end: this.#end, text: this.#text };
  }

  #append(text: string): void {
    if (text === '') return;
    this.#text = (this.#text + text).slice(-LOG_BUFFER_CHARACTERS);
    this.#end += text.length;
    this.#onWrite(text);
  }
}
