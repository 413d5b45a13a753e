// Describes a webhook's delivery to a person.
import type { DeliveryOutcome } from '../../../schemas/records/webhook-log.js';
import { senderToText } from '../../../schemas/values/sender.js';
import type { WebhookAnswer, WebhookDelivery, WebhookDetails, WebhookRouting } from '../../client/index.js';
import { formatCount, formatError } from './print.js';

const REPLY_CHARACTERS = 2000;

const OUTCOMES: Record<string, string | undefined> = {
  sent: 'the bus stored it for the VM',
  retried: 'it had failed, and was sent again',
  ignored: 'its route says "ignore: true"',
  no_route: 'no route fits it',
  not_stored: 'it could not be put on the bus',
  repeat: 'the same event came before',
  handshake: 'it only tested the webhook',
  invalid: 'it was signed, but its body cannot be read',
  bad_signature: 'its signature or token was refused, so its id and type are only claims',
  unread: 'its body was refused before the signature could be checked',
} satisfies Record<DeliveryOutcome, string>;

const STATES: Partial<Record<WebhookAnswer['state'], string>> = {
  dropped: 'dropped, as there was no VM and the route creates none',
  gone: 'gone, as it was removed to make room',
};

export function formatRoute({ route }: WebhookRouting): string | undefined {
  return route && (route.name === undefined ? String(route.number) : `${route.number} (${route.name})`);
}

/** The VM's answer or the gateway's refusal, in a word or two. */
export function summaryOf({ answer, error }: WebhookDelivery): string {
  if (!answer) return error?.code ?? '-';
  return answer.error ? `${answer.state}: ${answer.error.code}` : answer.state;
}

/** The rows of `torpor webhook show`. */
export function describeDelivery(details: WebhookDetails): string[][] {
  const { outcome, error, answer, laterAnswer, reply, payload, bytes, replayedBy } = details;
  const replyText = reply && new TextDecoder().decode(reply.data).trimEnd();
  const rows = {
    entry: details.entry,
    received: details.receivedAt,
    hook: details.hook,
    id: details.id,
    type: details.type,
    from: details.address,
    outcome: [outcome, OUTCOMES[outcome]].filter(Boolean).join(': '),
    error: error && formatError(error),
    skipped:
      details.skipped && `${formatCount(details.skipped, 'request')} like it came before, with no entry`,
    repeatOf: details.repeatOf,
    replayOf: details.replayOf,
    replayedBy: replayedBy && senderToText(replayedBy),
    retries: details.retries,
    route: formatRoute(details),
    vm: details.vm,
    message: details.message,
    signal: details.signal,
    answer: answer && describeAnswer(answer),
    laterAnswer: laterAnswer && `${laterAnswer.message}: ${describeAnswer(laterAnswer)}`,
    letter: (laterAnswer ?? answer)?.letter,
    reply:
      replyText && replyText.length > REPLY_CHARACTERS
        ? `${replyText.slice(0, REPLY_CHARACTERS)}… (--json has all of it)`
        : replyText,
    payload: bytes && `${bytes} bytes, ${payload ? 'which --payload prints' : 'no longer kept'}`,
  };
  return Object.entries(rows).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
}

export function describeReplay(routing: WebhookRouting): string {
  const { outcome, vm, message } = routing;
  if (vm === undefined) return `It is dropped: ${OUTCOMES[outcome] ?? outcome}`;
  return `Route ${formatRoute(routing) ?? ''} sent it to ${vm}, as ${message ?? ''}`;
}

function describeAnswer({ state, error }: WebhookAnswer): string {
  return error ? `${state}: ${formatError(error)}` : (STATES[state] ?? state);
}
