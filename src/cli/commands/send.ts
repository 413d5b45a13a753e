// `torpor send`: one message to an agent, and its answer.
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { Chunk, Reply, RequestOptions, Torpor } from '../../client/index.js';
import { requestCommand } from '../command.js';
import { collectHeader } from '../flags/parsers.js';
import { bodyAsJson, note, printBody, printJson, printJsonLine, writeText } from '../output/print.js';
import { requestOptions, withClient, withRequest } from '../with-client.js';

export const send = requestCommand('send <vm>')
  .description("send a message to a VM's agent, waking it if need be, and print the answer")
  .argument('[message...]', 'the text; without it, or with "-", standard input')
  .option('--template <name>', 'create the VM from this template if it does not exist')
  .option('--snapshot <name>', 'create the VM from this snapshot if it does not exist')
  .option('-H, --header <header>', 'a header for the agent, as "Name: value"; repeatable', collectHeader)
  .option('--stream', 'also print the parts that the agent streams, to stderr, or with --json one a line')
  .action(async (vm, words, flags) => {
    const { template, snapshot, header: headers } = flags;
    const message = words.length === 0 || words.join(' ') === '-' ? await readInput() : words.join(' ');
    const chunks = new ChunkPrinter(flags.json ?? false);
    const onChunk = flags.stream ? chunks.print : undefined;
    const deliver = (client: Torpor, options: RequestOptions): Promise<Reply> =>
      client.send(vm, message, { ...options, template, snapshot, headers, onChunk });
    // A line that counts the seconds would be drawn over the chunks.
    const { id, generation, attempt, contentType, data } = await (flags.stream
      ? withClient(flags, (client) => deliver(client, requestOptions(flags))).finally(chunks.end)
      : withRequest(flags, `Waiting for ${vm} to answer`, deliver));
    const printAnswer = flags.stream ? printJsonLine : printJson;
    if (flags.json) printAnswer({ id, generation, attempt, contentType, ...bodyAsJson(data) });
    else printBody(data);
  });

/** Chunks go to stderr, so that stdout is the answer with or without them. */
class ChunkPrinter {
  readonly #decoder = new TextDecoder();
  #nextIndex = 0;

  constructor(private readonly json: boolean) {}

  readonly print = ({ index, attempt, data }: Chunk): void => {
    if (this.json) return printJsonLine({ index, attempt, ...bodyAsJson(data) });
    // An index that goes back means that the agent has begun its answer again.
    if (index < this.#nextIndex) note('\n[torpor] The agent starts over.');
    this.#nextIndex = index + 1;
    writeText(process.stderr, this.#decoder.decode(data, { stream: true }));
  };

  readonly end = (): void => {
    if (this.#nextIndex > 0) note('');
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
