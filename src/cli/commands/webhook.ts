// `torpor webhook`: the log of the requests that webhooks have received.
import { Option } from '@commander-js/extra-typings';
import { TorporError } from '../../../schemas/errors.js';
import { DeliveryOutcome, WEBHOOK_LOG_LIMITS } from '../../../schemas/records/webhook-log.js';
import { busCommand } from '../command.js';
import { integer } from '../flags/parsers.js';
import {
  bodyAsJson,
  note,
  printBody,
  printJson,
  printList,
  printResult,
  printTable,
} from '../output/print.js';
import { describeDelivery, describeReplay, formatRoute, summaryOf } from '../output/webhook-text.js';
import { withClient } from '../with-client.js';

const { listed, listedByDefault } = WEBHOOK_LOG_LIMITS;
const DELIVERY = 'an ENTRY of "torpor webhook ls", or the provider\'s own id';
const WHICH_HOOK = 'the webhook, if several have that id';

const ls = busCommand('ls')
  .alias('list')
  .description('list the requests of the last seven days, newest first')
  .argument('[hook]', "only this webhook's")
  .option('--id <id>', "only those with this id of the provider's, such as GitHub's delivery id")
  .addOption(new Option('--outcome <outcome>', 'only those that ended so').choices(DeliveryOutcome.options))
  .option('--since <time>', 'from this time on, such as 2026-03-01T12:00:00Z, or 2h for that long ago')
  .option('--before <entry>', 'only those older than this entry')
  .option('--limit <count>', `at most this many (default: ${listedByDefault})`, integer(1, listed))
  .action(async (hook, flags) => {
    const { id, outcome, since, before, limit = listedByDefault } = flags;
    const filter = { hook, id, outcome, since, before, limit };
    const deliveries = await withClient(flags, (client) => client.webhooks.list(filter));
    printList(flags, deliveries, {
      ENTRY: (delivery) => delivery.entry,
      RECEIVED: (delivery) => delivery.receivedAt,
      HOOK: (delivery) => delivery.hook,
      ID: (delivery) => delivery.id ?? '-',
      TYPE: (delivery) => delivery.type || '-',
      OUTCOME: (delivery) => delivery.outcome,
      ROUTE: (delivery) => formatRoute(delivery) ?? '-',
      VM: (delivery) => delivery.vm ?? '-',
      ANSWER: summaryOf,
    });
    const last = deliveries[limit - 1];
    if (last && process.stdout.isTTY) note(`For older ones, add --before ${last.entry}`);
  });

const show = busCommand('show')
  .alias('get')
  .description("show one: its route and the VM's answer, or why it was dropped")
  .argument('<delivery>', DELIVERY)
  .option('--hook <name>', WHICH_HOOK)
  .option('--payload', 'print only its event, as an agent gets it')
  .action(async (delivery, flags) => {
    const details = await withClient(flags, (client) => client.webhooks.read(delivery, { hook: flags.hook }));
    const { payload, reply } = details;
    if (flags.payload) {
      const message = `The log has no payload for the entry ${details.entry}. Look for it at the provider.`;
      if (!payload) throw new TorporError('not_found', message);
      return printBody(payload);
    }
    if (!flags.json) return printTable(undefined, describeDelivery(details));
    printJson({
      ...details,
      payload: payload && bodyAsJson(payload),
      reply: reply && { contentType: reply.contentType, ...bodyAsJson(reply.data) },
    });
  });

const replay = busCommand('replay')
  .description(
    'have a running gateway send one through its present routes; finished effects are not repeated',
  )
  .argument('<delivery>', DELIVERY)
  .option('--hook <name>', WHICH_HOOK)
  .action(async (delivery, flags) => {
    const routing = await withClient(flags, (client) =>
      client.webhooks.replay(delivery, { hook: flags.hook }),
    );
    printResult(flags, routing, describeReplay(routing));
  });

export const webhookCommands = [ls, show, replay];
