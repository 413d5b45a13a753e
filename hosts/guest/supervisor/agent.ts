import type { Params } from '../../channel/protocol.js';
import { AgentLog } from './agent-log.js';
import { type Exit, UserProcess } from './process.js';
import type { Turns } from './turns.js';

const FIRST_DELAY_MS = 100;
const LONGEST_DELAY_MS = 5000;

/** Keeps the user's agent running. */
export class Agent {
  readonly #turns: Turns;
  readonly #log = new AgentLog();
  #wanted: Params<'thaw'>['agent'] = null;
  #env: Record<string, string> = {};
  #process: UserProcess | undefined;
  #restart: NodeJS.Timeout | undefined;
  #delayMs = FIRST_DELAY_MS;
  #takenBefore = 0;

  constructor(turns: Turns) {
    this.#turns = turns;
  }

  get configured(): boolean {
    return this.#wanted !== null;
  }

  /** The agent goes on untouched unless it is told to be another. */
  configure(wanted: Params<'thaw'>['agent'], env: Record<string, string>): void {
    this.#env = env;
    if (wanted?.id === this.#wanted?.id) return;
    this.#wanted = wanted;
    this.#delayMs = FIRST_DELAY_MS;
    clearTimeout(this.#restart);
    if (this.#process) this.#turns.dropWaiters();
    this.#process?.kill();
    this.#process = undefined;
    this.#start();
  }

  /** Starts a stuck agent afresh. One that has taken no message yet may only be slow to start, which this would not help. */
  restart(): void {
    if (!this.#process || this.#turns.counts.taken === this.#takenBefore) return;
    this.#stop();
    this.#start();
  }

  #start(): void {
    if (!this.#wanted) return;
    const before = this.#turns.counts;
    this.#takenBefore = before.taken;
    const started = new UserProcess({
      command: this.#wanted.command,
      env: this.#env,
      onOutput: (_stream, data) => {
        this.#log.write(data);
      },
    });
    started.stdin.end();
    this.#process = started;
    void started.exited.then((exit) => {
      if (this.#process !== started) return;
      this.#stop();
      const { taken, finished } = this.#turns.counts;
      // An agent may exit after each message. One that exits before it takes any has failed the one on offer.
      this.#turns.agentExited(describeExit(exit, this.#log.takeTail()), taken === before.taken);
      if (finished > before.finished) this.#delayMs = FIRST_DELAY_MS;
      this.#restart = setTimeout(() => {
        this.#start();
      }, this.#delayMs);
      this.#delayMs = Math.min(this.#delayMs * 2, LONGEST_DELAY_MS);
    });
  }

  /** Its children go too: one that still waited on /next would take a message and never answer. */
  #stop(): void {
    this.#turns.dropWaiters();
    this.#process?.kill();
    this.#process = undefined;
  }
}

function describeExit({ exitCode, signal }: Exit, output: string): string {
  const how = signal === null ? `exited with code ${exitCode}` : `was killed by ${signal}`;
  const hint = signal === 'SIGKILL' ? ' If it ran out of memory, raise memoryMib.' : '';
  return `The agent ${how}.${hint}${output === '' ? '' : ` Its last output:\n${output}`}`;
}
