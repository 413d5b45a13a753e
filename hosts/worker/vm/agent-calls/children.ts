// Serves an agent's `spawn`, `fork` and `delete`. Each is an ordinary command, which the host sends in the VM's name.
import { z } from 'zod';
import type { CommandBody } from '../../../../schemas/commands/table.js';
import { ForkOutcome } from '../../../../schemas/commands/vm/fork.js';
import { type ErrorBody, hasCode, TorporError } from '../../../../schemas/errors.js';
import type { ForkSelfOptions, SpawnOptions } from '../../../../schemas/guest/other-agents.js';
import { decodeJson } from '../../../../schemas/parsing/parse.js';
import { Failure } from '../../../../schemas/commands/results.js';
import type { Descendant } from '../../../../schemas/records/descendants.js';
import { DEFAULT_TEMPLATE } from '../../../../schemas/values/names.js';
import { vmSender } from '../../../../schemas/values/sender.js';
import { unwrap } from '../../../../src/bus/connection/rpc.js';
import {
  assertMayStart,
  isChildOf,
  isOwnTemplate,
  notAChild,
  overLimit,
  rootOf,
} from '../../../../src/lifecycle/admission/children.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { askOwner } from '../commands/handlers/ask-owner.js';
import { type AgentCall, requestIdOf } from './call-ids.js';

/** A call that has no result by then fails with `timeout`. Its command stays queued. */
const COMMAND_WAIT_MS = 300_000;
/** A child whose create has left no VM after this long no longer counts toward the limits. */
const CREATE_WAIT_MS = 3_600_000;
/** The longest name that leaves room for a hash and a fork's number. */
const NAME_CHARACTERS = 48;

const Outcomes = z.object({ children: z.array(ForkOutcome).default([]) });

export type ChildrenDeps = Pick<ActorServices, 'exiting' | 'record' | 'step'> &
  BusWith<'commands' | 'descendants' | 'results' | 'signer' | 'vms'>;

type Subject = 'vm.create' | 'vm.fork' | 'vm.delete';

/** Its methods run beside the actor's loop, and commit nothing to the VM's record. */
export class Children {
  constructor(private readonly deps: ChildrenDeps) {}

  async spawn(options: SpawnOptions, call: AgentCall): Promise<{ vm: string }> {
    const { vm: parent } = this.deps.record;
    const { name, template = parent.template.name, ...given } = options;
    const vm = (await this.#earlierChildOf(call)) ?? this.#nameFor(name, call);
    // Each host has a default template of its own, so that one has no version to keep to.
    const isPinned = isOwnTemplate(parent, template) && template !== DEFAULT_TEMPLATE;
    const source = isPinned ? `${parent.template.name}@${parent.template.version}` : template;
    await this.#start('vm.create', { ...given, vm, template: source }, call, options, [vm]);
    return { vm };
  }

  async fork(options: ForkSelfOptions, call: AgentCall): Promise<{ vms: string[] }> {
    const { name, count, ...given } = options;
    const vms = Array.from({ length: count }, (_, index) => `${this.#nameFor(name, call)}-${index + 1}`);
    const body = { ...given, vm: this.deps.record.name, names: vms };
    // An earlier call with the same key may have had another name or count.
    const children = await this.#start('vm.fork', body, call, options, vms);
    return { vms: children.map((child) => child.name) };
  }

  /** Deleting a child twice is no error. */
  async delete(name: string, call: AgentCall): Promise<void> {
    const { bus, record } = this.deps;
    const child = await bus.vms.find(name);
    if (!isChildOf(record.vm, child)) throw notAChild(record.name, name);
    if (child.state !== 'deleted') await this.#once('vm.delete', { vm: name }, call, () => Promise.resolve());
  }

  /** An earlier call with the same key may have given its child another name. */
  async #earlierChildOf(call: AgentCall): Promise<string | undefined> {
    const { bus, record } = this.deps;
    const entries = await bus.descendants.of(rootOf(record.vm));
    return entries.find(({ name, parent }) => parent === record.vm.uid && name.endsWith(suffixOf(call)))
      ?.name;
  }

  /** The name begins with the parent's, so that a token or a list for `planner-*` has the children too. */
  #nameFor(name: string | undefined, call: AgentCall): string {
    const readable = [this.deps.record.name, name].filter(Boolean).join('-');
    return readable.slice(0, NAME_CHARACTERS) + suffixOf(call);
  }

  async #start<S extends Subject>(
    subject: S,
    body: CommandBody<S> & { vm: string },
    call: AgentCall,
    options: SpawnOptions,
    names: string[],
  ): Promise<ForkOutcome[]> {
    const { bus, record, step } = this.deps;
    const { name, vm } = record;
    const admit = async (): Promise<void> => {
      assertMayStart(name, vm, options);
      // The child's host knows its parent only by this host's signature.
      if (!(await bus.signer.isProxy()))
        throw new TorporError(
          'forbidden',
          "The bus does not let this host sign for a VM. Update the bus's roles.",
        );
      await this.#addEntries(names);
      await step('child:listed', name);
    };
    try {
      return await this.#once(subject, body, call, admit);
    } catch (error) {
      // After a time-out the children may yet be created.
      if (error instanceof TorporError && error.code !== 'timeout')
        await bus.descendants.update(rootOf(vm), (entries) => this.#withoutGone(entries, names));
      throw error;
    }
  }

  /** Returns the forks, if any, that the call has made. A call that failed has left nothing, and is sent again. */
  async #once<S extends Subject>(
    subject: S,
    body: CommandBody<S> & { vm: string },
    call: AgentCall,
    admit: () => Promise<void>,
  ): Promise<ForkOutcome[]> {
    const { bus, record } = this.deps;
    let failure: ErrorBody | undefined;
    for (let round = 0; ; round++) {
      const id = requestIdOf(record.vm, call, round);
      const earlier = await bus.results.find(body.vm, id);
      const failed = earlier && Failure.safeParse(decodeJson(earlier.data, 'result', 'internal')).data;
      failure = failed?.error ?? failure;
      if (failed) continue;
      if (!earlier && call.turn?.isReplay) throw failure ? new TorporError(failure) : notMadeBefore();
      if (!earlier) await admit();
      const { children } = earlier
        ? unwrap(earlier.data, Outcomes, `result of ${subject}`)
        : await this.#send(subject, body, id, call);
      failure = children.find((child) => !child.ok)?.error;
      if (!failure) return children;
      // The agent gets an error and no names, so the forks that did start would be of no use to it.
      for (const { name } of children.filter(({ ok }) => ok))
        await this.#send('vm.delete', { vm: name }, `${id}-undo`, call).catch((error: unknown) => {
          if (!hasCode(error, 'not_found', 'deleted')) throw error;
        });
      if (!earlier) throw new TorporError(failure);
    }
  }

  #send<S extends Subject>(
    subject: S,
    body: CommandBody<S> & { vm: string },
    id: string,
    { turn }: AgentCall,
  ): Promise<z.infer<typeof Outcomes>> {
    const { bus, exiting, record } = this.deps;
    const cause = { id, traceparent: turn?.traceparent, sender: vmSender(record.name) };
    return askOwner(
      { bus, stopping: exiting },
      subject,
      body,
      { ...cause, timeoutMs: COMMAND_WAIT_MS },
      Outcomes,
    );
  }

  #addEntries(names: string[]): Promise<void> {
    const { bus, record } = this.deps;
    const { name: own, vm } = record;
    const added = names.map((name) => ({ name, parent: vm.uid, addedAtMs: Date.now() }));
    return bus.descendants.update(rootOf(vm), async (entries) => {
      let others = entries.filter(({ name }) => !names.includes(name));
      if (overLimit(own, vm, [...others, ...added])) {
        const old = others.filter(({ addedAtMs }) => Date.now() - addedAtMs > CREATE_WAIT_MS);
        others = await this.#withoutGone(
          others,
          old.map(({ name }) => name),
        );
      }
      const refusal = overLimit(own, vm, [...others, ...added]);
      if (refusal) throw refusal;
      return [...others, ...added];
    });
  }

  /** Removes the entries of those among `names` that have no VM. */
  async #withoutGone(entries: Descendant[], names: string[]): Promise<Descendant[]> {
    const kept: Descendant[] = [];
    for (const entry of entries) {
      const child = names.includes(entry.name) ? await this.deps.bus.vms.find(entry.name) : null;
      if (child === null || (child?.spawnedBy?.uid === entry.parent && child.state !== 'deleted'))
        kept.push(entry);
    }
    return kept;
  }
}

function suffixOf({ stem }: AgentCall): string {
  return `-${stem.slice(0, 10)}`;
}

function notMadeBefore(): TorporError {
  return new TorporError(
    'outcome_gone',
    'This is a replay, and the bus has no outcome of this call from the first run of the message. A replay does not make calls anew.',
  );
}
