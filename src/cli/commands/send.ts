import { Command } from 'commander';
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { Chunk, Reply, RequestOptions, Torpor } from '../../client/index.js';
import { collectHeader, type Pairs, type RequestFlags, withRequestFlags } from '../arguments.js';
import { bodyAsJson, note, printBody, printJson, writeText } from '../output.js';
import { withClient, withRequest } from '../session.js';

interface Flags extends RequestFlags {
  template?: string;
  snapshot?: string;
  header?: Pairs;
  stream?: boolean;
}

export const send = withRequestFlags(new Command('send'))
  .description("send a message to a VM's agent, waking it if need be, and print the answer")
  .argument('<vm>')
  .argument('[message...]', 'the text; without it, or with "-", standard input')
  .option('--template <name>', 'create the VM from this template if it does not exist')
  .option('--snapshot <name>', 'create the VM from this snapshot if it does not exist')
  .option('-H, --header <header>', 'a header for the agent, as "Name: value"; repeatable', collectHeader)
  .option('--stream', 'also print the parts that the agent streams, to stderr, or with --json one a line')
  .action(async (vm: string, words: string[], flags: Flags) => {
    const { template, snapshot, header: headers } = flags;
    const message = words.length === 0 || words.join(' ') === '-' ? await readInput() : words.join(' ');
    const streamed = new Streamed(flags.json ?? false);
    const send = (client: Torpor, options: RequestOptions): Promise<Reply> =>
      client.send(vm, message, {
        ...options,
        template,
        snapshot,
        headers,
        onChunk: flags.stream ? streamed.print : undefined,
      });
    // A line that counts the seconds would be drawn over the chunks.
    const { id, generation, attempt, contentType, data } = await (flags.stream
      ? withClient(flags, (client) =>
          send(client, { id: flags.id, wait: flags.wait, traceparent: flags.traceparent }),
        ).finally(streamed.end)
      : withRequest(flags, `Waiting for ${vm} to answer`, send));
    if (flags.json)
      printJson(
        { id, generation, attempt, contentType, ...bodyAsJson(data) },
        flags.stream ? { oneLine: true } : {},
      );
    else printBody(data);
  });

/** Chunks go to stderr, so that stdout is the answer with or without them. */
class Streamed {
  readonly #decoder = new TextDecoder();
  #next = 0;

  constructor(private readonly json: boolean) {}

  readonly print = ({ index, attempt, data }: Chunk): void => {
    if (this.json) {
      printJson({ index, attempt, ...bodyAsJson(data) }, { oneLine: true });
      return;
    }
    if (index < this.#next) note('\n[torpor] The agent starts over.');
    this.#next = index + 1;
    writeText(process.stderr, this.#decoder.decode(data, { stream: true }));
  };

  readonly end = (): void => {
    if (this.#next > 0) note('');
  };
}

async function readInput(): Promise<Buffer> {
  if (process.stdin.isTTY)
    throw new TorporError('invalid_request', 'There is no message. Give it as an argument, or pipe it in.');
  const pieces: Buffer[] = [];
  let bytes = 0;
  for await (const piece of process.stdin as AsyncIterable<Buffer>) {
    pieces.push(piece);
    bytes += piece.length;
    if (bytes > LIMITS.largeMessageBytes) {
      throw new TorporError(
        'too_large',
        `The message is over the limit of ${LIMITS.largeMessageBytes} bytes. Send a reference instead.`,
      );
    }
  }
  return Buffer.concat(pieces);
}
