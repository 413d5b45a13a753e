// Serves an agent's messages to other agents, and its waits for their answers.
import { ErrorBody, TorporError } from '../../../../schemas/errors.js';
import type { OperationOf } from '../../../../schemas/guest/agent-requests.js';
import type { Posted } from '../../../../schemas/guest/other-agents.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { parseJson } from '../../../../schemas/parsing/parse.js';
import { positionOf } from '../../../../schemas/records/position.js';
import { HEADER, type HeaderList, headerValue } from '../../../../schemas/values/headers.js';
import { vmSender } from '../../../../schemas/values/sender.js';
import { type Content, headersFor } from '../../../../src/bus/stored.js';
import { isChildOf, mayReach, notAChild } from '../../../../src/lifecycle/admission/children.js';
import { openAsides } from '../../../../src/lifecycle/transitions/asides.js';
import { unparked, wasAnswered } from '../../../../src/lifecycle/transitions/messages.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import type { Turn } from '../messages/turn.js';
import { type AgentCall, ownPrefixOf, requestIdOf } from './call-ids.js';

/** An answer is read in pieces, so that many reads at once cannot flood the guest's channel. */
const PIECE_BYTES = 128 * 1024;

export type PostsDeps = Pick<ActorServices, 'record' | 'step'> & BusWith<'inbox' | 'replies' | 'vms'>;

/** A piece of an answer, in base64, or the error that the message ended with. */
type AnswerPiece =
  { ok: true; data: string; size: number; contentType: string | undefined } | { ok: false; error: ErrorBody };

export class Posts {
  /** The ids that are known to have an outcome. */
  readonly #ended = new Set<string>();
  /** The ids that were found to have no outcome, since the last `nudge`. */
  readonly #pending = new Set<string>();

  constructor(private readonly deps: PostsDeps) {}

  /** Call it when another VM may have answered. That VM's host stores a wake-up for this one, which leads here. */
  nudge(): void {
    this.#pending.clear();
  }

  /** Lets a sleeping VM wake once all the answers of one of its waits have come. */
  async advance(): Promise<void> {
    const { record } = this.deps;
    for (const awaited of record.liveVm?.parked?.answers ?? [])
      if (await this.haveEnded(awaited)) return record.commit(unparked());
  }

  async post({ vm: to, body, contentType, asks }: OperationOf<'post'>, call: AgentCall): Promise<Posted> {
    const { bus, record, step } = this.deps;
    const { turn } = call;
    const { id, hasReply } = await this.#idFor(to, call);
    if (hasReply || turn?.isReplay) return { vm: to, id };
    await this.#assertMayReach(to);
    const headers: HeaderList = [
      ...headersFor({ id, traceparent: turn?.traceparent, sender: vmSender(record.name) }),
      [HEADER.chain, chainAfter(record.name, to, asks, turn)],
    ];
    if (contentType !== undefined) headers.push([HEADER.contentType, contentType]);
    await bus.inbox.send(to, Buffer.from(body, 'base64'), headers);
    await step('post:stored', record.name);
    return { vm: to, id };
  }

  /** Whether each message has been answered or has failed. */
  async haveEnded(posts: Posted[]): Promise<boolean> {
    // All are checked first, as nobody could be told of a refusal once the VM sleeps on the wait.
    for (const posted of posts) this.#assertOwn(posted);
    for (const posted of posts) {
      const { id } = posted;
      if (this.#ended.has(id)) continue;
      if (this.#pending.has(id)) return false;
      // A nudge during the read takes this mark away, so that the next look reads again.
      this.#pending.add(id);
      const outcome = await this.#outcomeOf(posted).catch((error: unknown) => {
        this.#pending.delete(id);
        throw error;
      });
      if (!outcome) return false;
      this.#ended.add(id);
    }
    for (const { id } of posts) {
      this.#ended.delete(id);
      this.#pending.delete(id);
    }
    return true;
  }

  async read({ posted, from }: OperationOf<'answerRead'>): Promise<AnswerPiece> {
    const { vm, id } = posted;
    this.#assertOwn(posted);
    const outcome = await this.#outcomeOf(posted);
    if (!outcome) throw new TorporError('timeout', `${vm} has not answered ${id} yet. Wait for longer.`);
    if (outcome instanceof TorporError) return { ok: false, error: outcome.toJSON() };
    const { headers, data } = outcome;
    if (isFailure(outcome))
      return { ok: false, error: parseJson(ErrorBody, data, 'failure reply', 'internal') };
    const piece = Buffer.from(data.subarray(from, from + PIECE_BYTES)).toString('base64');
    return {
      ok: true,
      data: piece,
      size: data.length,
      contentType: headerValue(headers, HEADER.contentType),
    };
  }

  /** When a dead letter is sent again, the messages of its earlier runs that failed are sent again too. */
  async #idFor(to: string, call: AgentCall): Promise<{ id: string; hasReply: boolean }> {
    const { bus, record } = this.deps;
    for (let round = 0; ; round++) {
      const id = requestIdOf(record.vm, call, round);
      const reply = await bus.replies.find(to, id);
      const sentSeq = reply && positionOf(headerValue(reply.headers, HEADER.receipt) ?? '').seq;
      const isOfEarlierRun = sentSeq !== undefined && sentSeq < (call.turn?.cause.position.seq ?? 0);
      if (!reply || !isFailure(reply) || !isOfEarlierRun) return { id, hasReply: reply !== undefined };
    }
  }

  async #assertMayReach(to: string): Promise<void> {
    const { bus, record } = this.deps;
    if (mayReach(record.vm, to)) return;
    const child = await bus.vms.find(to);
    if (!isChildOf(record.vm, child)) throw notAChild(record.name, to);
    if (child.state === 'deleted') throw new TorporError('deleted', `${to} has been deleted. Spawn another.`);
  }

  #assertOwn({ id }: Posted): void {
    const { name, vm } = this.deps.record;
    if (!id.startsWith(ownPrefixOf(vm)))
      throw new TorporError('forbidden', `${name} did not post ${id}. Pass what post() returned.`);
  }

  /** The reply, or an error if it has been removed to make room. Undefined while the message has none. */
  async #outcomeOf({ vm, id }: Posted): Promise<Content | TorporError | undefined> {
    const { bus } = this.deps;
    const reply = await bus.replies.find(vm, id);
    const sentAt = reply ? undefined : await bus.replies.requestThatUsed(vm, id);
    const other = sentAt && (await bus.vms.get(vm))?.value;
    if (!sentAt || !other) return reply;
    // An id is stored before its reply, so the reply is gone only if the other VM has finished with the message.
    if (!wasAnswered(other, sentAt) || openAsides(other).some((aside) => aside.id === id)) return undefined;
    const message = `${vm} has answered, but its reply has since been removed to make room. Ask again.`;
    return (await bus.replies.find(vm, id)) ?? new TorporError('outcome_gone', message);
  }
}

function isFailure({ headers }: Content): boolean {
  return headerValue(headers, HEADER.error) !== undefined;
}

/** The header counts the messages that have led to this one, and names the VMs that wait for it. */
function chainAfter(from: string, to: string, asks: boolean, turn: Turn | undefined): string {
  const before = turn?.message.isProxied ? headerValue(turn.message.headers, HEADER.chain) : undefined;
  const [hops = '0', ...waiting] = before?.split(' ') ?? [];
  if (Number(hops) >= LIMITS.callHops)
    throw new TorporError(
      'forbidden',
      `This message is the last of a chain of ${LIMITS.callHops} between agents, which is the limit. Check for a loop.`,
    );
  if (asks && [...waiting, from].includes(to))
    throw new TorporError(
      'conflict',
      `${to} is waiting for the message that makes this call, so it could never answer. Use post() instead.`,
    );
  return [Number(hops) + 1, ...(asks ? [...waiting, from] : [])].join(' ');
}
