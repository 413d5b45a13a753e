import { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import type { VmmProcess } from '../vmm-process.js';

const TIMEOUT_MS = 30_000;

const Message = z.object({
  id: z.string().optional(),
  error: z.object({ desc: z.string() }).optional(),
  event: z.string().optional(),
  data: z.object({ status: z.string().optional() }).optional(),
});
type Message = z.infer<typeof Message>;

/** QEMU's control protocol. Each of its errors ends with what QEMU has printed, which is often the only reason given. */
export class Qmp {
  readonly #messages = new EventEmitter<{ message: [Message | undefined] }>();
  #count = 0;

  constructor(
    private readonly socket: Socket,
    private readonly vmm: VmmProcess,
  ) {
    createInterface({ input: socket })
      .on('error', () => socket.destroy())
      .on('line', (line) => {
        this.#messages.emit('message', parseLine(line));
      });
    socket.once('close', () => {
      this.#messages.emit('message', undefined);
    });
  }

  async execute(command: string, args: object = {}): Promise<void> {
    // An answer that was owed to an earlier worker must not match.
    const id = `${process.pid}-${++this.#count}`;
    const answer = this.until(command, (message) => message.id === id);
    this.socket.write(`${JSON.stringify({ execute: command, arguments: args, id })}\n`);
    const { error } = await answer;
    if (error) throw await this.#failure('machine_failed', `QEMU refused "${command}": ${error.desc}.`);
  }

  onEvent(name: string, listener: () => void): void {
    this.#messages.on('message', (message) => {
      if (message?.event === name) listener();
    });
  }

  until(what: string, matches: (message: Message) => boolean): Promise<Message> {
    return new Promise((resolve, reject) => {
      const stop = (): void => {
        clearTimeout(timer);
        this.#messages.off('message', listener);
      };
      const listener = (message: Message | undefined): void => {
        if (message && !matches(message)) return;
        stop();
        if (message) resolve(message);
        else void this.#failure('machine_failed', `QEMU ended during "${what}".`).then(reject);
      };
      const timer = setTimeout(() => {
        stop();
        const late = `QEMU did not finish "${what}" in ${TIMEOUT_MS / 1000} s. The host may be overloaded.`;
        void this.#failure('timeout', late).then(reject);
      }, TIMEOUT_MS);
      this.#messages.on('message', listener);
      if (this.socket.destroyed) listener(undefined);
    });
  }

  async #failure(code: 'machine_failed' | 'timeout', message: string): Promise<TorporError> {
    const printed = await this.vmm.printed();
    return new TorporError(code, printed === '' ? message : `${message} It printed: ${printed}`);
  }
}

/** The last line of a process that was killed can be cut short. */
function parseLine(line: string): Message {
  try {
    return Message.parse(JSON.parse(line));
  } catch {
    return {};
  }
}
