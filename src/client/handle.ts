// The handle that `torpor.vm(name)` returns, and the public types of branching that contain a handle.
import type { TorporError } from '../../schemas/errors.js';
import type { Link, NewLink } from '../../schemas/values/views.js';
import { attempt, type AttemptOptions } from './branching/attempt.js';
import type { Change, DiffOptions } from './branching/merge/diff.js';
import { fork, type ForkOptions, promote, type PromoteOptions } from './branching/fork.js';
import type { MergeOptions } from './branching/merge/merge.js';
import { race, type RaceResult, type RaceSetup } from './branching/race/race.js';
import type { BranchControls } from './branching/race/branch-runner.js';
import { type Tree, tree } from './branching/tree.js';
import { createLink, listLinks, revokeLink, type UrlOptions } from './calls/links.js';
import { type MessageBody, type Reply, send, type SendOptions } from './calls/messages.js';
import { assertKnown, REQUEST_OPTIONS, type RequestOptions } from './calls/options.js';
import type { Restored } from './calls/restored.js';
import { type VmContext, withContextSignal } from './calls/vm-context.js';
import { Commands } from './workbench/commands.js';
import { Files } from './workbench/files.js';
import { type Forward, forward, type ForwardOptions } from './workbench/forward.js';
import { createPty, type PtyOptions, type Terminal } from './workbench/pty.js';

/** One fork, or why it could not be created. */
export type Child = { name: string } & ({ ok: true; vm: VmHandle } | { ok: false; error: TorporError });

export interface Forked {
  /** The snapshot that the forks started from. */
  snapshot: string;
  children: Child[];
}

/** A fork in a race. The judges see its messages and commands, which reject once the branch is stopped. */
export interface Branch extends VmHandle, BranchControls {}

export type RaceOptions<T> = RaceSetup<T, Branch>;

/** One VM, by name. Commands, files, terminals and connections wake it, and keep it awake while they work. */
export class VmHandle {
  readonly name: string;
  readonly commands: Commands;
  readonly files: Files;
  readonly pty = { create: (options: PtyOptions): Terminal => createPty(this.commands, options) };
  readonly #context: VmContext;

  /** Use `torpor.vm(name)`. */
  constructor(context: VmContext) {
    this.#context = context;
    this.name = context.name;
    this.commands = new Commands(context);
    this.files = new Files(context);
  }

  /** Wakes the VM if need be, and waits for its agent's answer. Anything but text or bytes is sent as JSON. */
  async send(message: MessageBody, options: SendOptions = {}): Promise<Reply> {
    const { bus, watch } = this.#context;
    const request = withContextSignal(this.#context, options);
    request.signal?.throwIfAborted();
    if (!watch) return send(bus, this.name, message, request);
    const watcher = watch(toText(message));
    const reply = await send(bus, this.name, message, {
      ...request,
      async onChunk(chunk) {
        await options.onChunk?.(chunk);
        await watcher.output(chunk.text());
      },
    });
    await watcher.end(reply.text());
    return reply;
  }

  /** Listens on this machine, and forwards each connection to a port on the guest's loopback. */
  async forward(port: number, options: ForwardOptions = {}): Promise<Forward> {
    assertKnown('forward', options, ['localPort', 'localAddress', 'onError']);
    return forward(this.#context, port, options);
  }

  /** Makes a link to an HTTP server on that port of the guest's loopback. A request to its `url` wakes the VM. */
  url(port: number, options: UrlOptions = {}): Promise<NewLink> {
    return createLink(this.#context, port, options);
  }

  /** Lists the links that have not expired, without their tokens. It wakes nothing. */
  async urls(options?: never): Promise<Link[]> {
    assertKnown('urls', options);
    return listLinks(this.#context);
  }

  /** Revokes a link, given by its id or its URL, and ends the connections that are open through it. */
  revokeUrl(link: string, options: RequestOptions = {}): Promise<void> {
    return revokeLink(this.#context, link, options);
  }

  /** Starts copies of the VM, which keeps running or stays asleep. One fork's failure does not stop the others. */
  async fork(options: ForkOptions = {}): Promise<Forked> {
    const { bus, principal } = this.#context;
    const { snapshot, forks } = await fork(this.#context, options);
    const children = forks.map(({ name, error }): Child =>
      error ? { name, ok: false, error } : { name, ok: true, vm: new VmHandle({ bus, name, principal }) },
    );
    return { snapshot, children };
  }

  /**
   * Makes the parent continue from this fork's state, and deletes this fork and the others of the same snapshot.
   * Without `force`, it fails with `conflict` if the parent has changed since the fork.
   */
  promote(options: PromoteOptions = {}): Promise<Restored> {
    return promote(this.#context, options);
  }

  /** Returns the VM's whole family, from its first ancestor, or with `limit` only the oldest forks. It wakes nothing. */
  async tree(options: { limit?: number | undefined } = {}): Promise<Tree[]> {
    assertKnown('tree', options, ['limit']);
    return tree(this.#context, options.limit);
  }

  /** Runs `step`. If it throws, the VM is rolled back and the error is rethrown. Attempts on one VM run one at a time. */
  attempt<T>(step: (vm: this) => T | Promise<T>, options: AttemptOptions = {}): Promise<T> {
    return attempt(this.#context, () => step(this), options);
  }

  /** Runs a function on several forks, scores them, promotes the best and deletes them all. */
  race<T>(options: RaceOptions<T>): Promise<RaceResult<T>> {
    return race(this.#context, options, (context, controls) =>
      Object.assign(new VmHandle(context), controls),
    );
  }

  /** Lists what this fork has changed in a folder since it was forked. */
  async diff(folder: string, options: DiffOptions = {}): Promise<Change[]> {
    assertKnown('diff', options, [...REQUEST_OPTIONS, 'exclude']);
    return (await import('./branching/merge/diff.js')).diff(this.#context, folder, options);
  }

  /** Applies this fork's changes in a folder to its parent, all or none. Returns what changed in the parent. */
  async merge(folder: string, options: MergeOptions = {}): Promise<Change[]> {
    assertKnown('merge', options, [...REQUEST_OPTIONS, 'exclude', 'resolve', 'dryRun']);
    return (await import('./branching/merge/merge.js')).merge(this.#context, folder, options);
  }
}

function toText(message: MessageBody): string {
  if (message instanceof Uint8Array) return Buffer.from(message).toString();
  return typeof message === 'string' ? message : JSON.stringify(message);
}
