import { Command } from 'commander';
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { collectHeader, type Pairs, type RequestFlags, withRequestFlags } from '../arguments.js';
import { print, printable, printJson } from '../output.js';
import { withRequest } from '../session.js';

interface Flags extends RequestFlags {
  template?: string;
  snapshot?: string;
  header?: Pairs;
}

export const send = withRequestFlags(new Command('send'))
  .description("send a message to a VM's agent, waking it if need be, and print the answer")
  .argument('<vm>')
  .argument('[message...]', 'the text; without it, or with "-", standard input')
  .option('--template <name>', 'create the VM from this template if it does not exist')
  .option('--snapshot <name>', 'create the VM from this snapshot if it does not exist')
  .option('-H, --header <header>', 'a header for the agent, as "Name: value"; repeatable', collectHeader)
  .action(async (vm: string, words: string[], flags: Flags) => {
    const { template, snapshot, header: headers } = flags;
    const message = words.length === 0 || words.join(' ') === '-' ? await readInput() : words.join(' ');
    const reply = await withRequest(flags, `Waiting for ${vm} to answer`, (client, options) =>
      client.send(vm, message, { ...options, template, snapshot, headers }),
    );
    const { id, generation, attempt, contentType, data } = reply;
    if (flags.json) {
      const body = Buffer.from(reply.text()).equals(data)
        ? { text: reply.text() }
        : { base64: Buffer.from(data).toString('base64') };
      printJson({ id, generation, attempt, contentType, ...body });
    } else if (process.stdout.isTTY) {
      print(printable(reply.text().replace(/\n$/, ''), { keepLines: true }));
    } else {
      process.stdout.write(data);
    }
  });

async function readInput(): Promise<Buffer> {
  if (process.stdin.isTTY)
    throw new TorporError('invalid_request', 'There is no message. Give it as an argument, or pipe it in.');
  const pieces: Buffer[] = [];
  let bytes = 0;
  for await (const piece of process.stdin as AsyncIterable<Buffer>) {
    pieces.push(piece);
    bytes += piece.length;
    if (bytes > LIMITS.messageBytes) {
      throw new TorporError(
        'too_large',
        `The message is over the limit of ${LIMITS.messageBytes} bytes. Send a reference instead.`,
      );
    }
  }
  return Buffer.concat(pieces);
}
