import { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';

const TIMEOUT_MS = 30_000;

const Message = z.object({
  id: z.string().optional(),
  error: z.object({ desc: z.string() }).optional(),
  event: z.string().optional(),
  data: z.object({ status: z.string().optional() }).optional(),
});
type Message = z.infer<typeof Message>;

/** QEMU's control protocol. */
export class Qmp {
  readonly #socket: Socket;
  readonly #messages = new EventEmitter<{ message: [Message | undefined] }>();
  #count = 0;

  constructor(socket: Socket) {
    this.#socket = socket;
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
    this.#socket.write(`${JSON.stringify({ execute: command, arguments: args, id })}\n`);
    const { error } = await answer;
    if (error) throw new TorporError('machine_failed', `QEMU refused "${command}": ${error.desc}`);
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
        else reject(new TorporError('machine_failed', `QEMU ended during "${what}".`));
      };
      const timer = setTimeout(() => {
        stop();
        reject(
          new TorporError(
            'timeout',
            `QEMU did not finish "${what}" in ${TIMEOUT_MS / 1000} s. The host may be overloaded.`,
          ),
        );
      }, TIMEOUT_MS);
      this.#messages.on('message', listener);
      if (this.#socket.destroyed) listener(undefined);
    });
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
