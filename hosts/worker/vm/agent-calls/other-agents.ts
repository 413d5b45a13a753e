import { TorporError } from '../../../../schemas/errors.js';
import type { AgentRequest, OperationOf } from '../../../../schemas/guest/agent-requests.js';
import { ForkSelfOptions, SpawnOptions } from '../../../../schemas/guest/other-agents.js';
import { parseJson } from '../../../../schemas/parsing/parse.js';
import { vmSender } from '../../../../schemas/values/sender.js';
import { Denials } from '../../../../src/bus/repositories/events/denials.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { Job } from '../job.js';
import type { Turn } from '../messages/turn.js';
import { type AgentCall, callOf } from './call-ids.js';
import { Children, type ChildrenDeps } from './children.js';
import { Posts, type PostsDeps } from './posts.js';

type Operation = OperationOf<'spawn' | 'fork' | 'deleteChild' | 'post'>;

export type OtherAgentsDeps = ChildrenDeps &
  PostsDeps &
  Pick<ActorServices, 'doorbell' | 'log'> &
  BusWith<'events'>;

/** Runs an agent's calls that act on other VMs, and reports those that are refused. */
export class OtherAgents {
  readonly posts: Posts;
  readonly #children: Children;
  readonly #denials: Denials;
  readonly #jobs = new WeakMap<AgentRequest, Job<unknown>>();

  constructor(private readonly deps: OtherAgentsDeps) {
    this.posts = new Posts(deps);
    this.#children = new Children(deps);
    this.#denials = new Denials(deps.bus.events, `/torpor/hosts/${deps.record.value.owner ?? ''}`, (err) =>
      deps.log.warn({ err, vm: deps.record.name }, 'A refusal could not be published.'),
    );
  }

  /** Returns undefined while the call is in progress. When it ends, the actor's loop is woken and calls this again. */
  async run(
    request: AgentRequest,
    operation: Operation,
    turn: Turn | undefined,
  ): Promise<{ result: unknown } | undefined> {
    const { doorbell, record } = this.deps;
    const call = callOf(record.vm, operation, request.ref, turn);
    try {
      // A message is stored in the actor's loop, to keep its order. A command runs beside the loop, as it may need it.
      if (operation.op === 'post') return { result: await this.posts.post(operation, call) };
      const job = this.#jobs.get(request) ?? new Job(this.#sendCommand(operation, call), doorbell);
      this.#jobs.set(request, job);
      if (job.result) this.#jobs.delete(request);
      if (job.result?.status === 'rejected') throw job.result.reason;
      return job.result && { result: job.result.value };
    } catch (error) {
      if (error instanceof TorporError && error.code === 'forbidden') {
        const vm = 'vm' in operation ? operation.vm : record.name;
        const refusal = {
          vm,
          operation: operation.op,
          error: error.toJSON(),
          traceparent: turn?.cause.traceparent,
        };
        this.#denials.report(vmSender(record.name), refusal);
      }
      throw error;
    }
  }

  close(): void {
    void this.#denials.close();
  }

  async #sendCommand(operation: Exclude<Operation, { op: 'post' }>, call: AgentCall): Promise<unknown> {
    if (operation.op === 'deleteChild') return this.#children.delete(operation.vm, call);
    const body = operation.body === '' ? Buffer.from('{}') : Buffer.from(operation.body, 'base64');
    return operation.op === 'spawn'
      ? this.#children.spawn(parseJson(SpawnOptions, body, 'options of spawn'), call)
      : this.#children.fork(parseJson(ForkSelfOptions, body, 'options of fork'), call);
  }
}
