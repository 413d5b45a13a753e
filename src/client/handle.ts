import { attempt, type AttemptOptions } from './branching/attempt.js';
import type { Change, DiffOptions } from './branching/diff.js';
import { fork, type Forked, type ForkOptions, promote, type PromoteOptions } from './branching/fork.js';
import type { MergeOptions } from './branching/merge.js';
import { race, type RaceOptions, type RaceResult } from './branching/race.js';
import { type Tree, tree } from './branching/tree.js';
import { assertKnown, REQUEST } from './calls/known-options.js';
import type { SendOptions } from './calls/messages.js';
import type { Reply } from './calls/reply.js';
import type { Restored } from './calls/restored.js';
import { Commands } from './workbench/commands.js';
import { type Context, within } from './workbench/context.js';
import { Files } from './workbench/files.js';
import { type Forward, forward, type ForwardOptions } from './workbench/forward.js';
import { createPty, type PtyOptions, type Terminal } from './workbench/pty.js';

/** One VM, by name. Commands, files, terminals and connections wake it, and keep it awake while they last. */
export class VmHandle {
  readonly name: string;
  readonly commands: Commands;
  readonly files: Files;
  readonly pty = { create: (options: PtyOptions): Terminal => createPty(this.commands, options) };
  readonly #context: Context;

  /** Use `torpor.vm(name)`. */
  constructor(context: Context) {
    this.#context = context;
    this.name = context.name;
    this.commands = new Commands(context);
    this.files = new Files(context);
  }

  async send(message: string | Uint8Array | object, options: SendOptions = {}): Promise<Reply> {
    const { client, watch } = this.#context;
    const asked = within(this.#context, options);
    asked.signal?.throwIfAborted();
    if (!watch) return client.send(this.name, message, asked);
    const watcher = watch(
      message instanceof Uint8Array
        ? Buffer.from(message).toString()
        : typeof message === 'string'
          ? message
          : JSON.stringify(message),
    );
    const reply = await client.send(this.name, message, {
      ...asked,
      async onChunk(chunk) {
        await options.onChunk?.(chunk);
        await watcher.output(chunk.text());
      },
    });
    await watcher.end(reply.text());
    return reply;
  }

  /** Listens on this machine, and joins each connection to a port on the guest's loopback. */
  async forward(port: number, options: ForwardOptions = {}): Promise<Forward> {
    assertKnown('forward', options, ['localPort', 'localAddress', 'onError']);
    return forward(this.#context, port, options);
  }

  /** Starts copies of the VM, which runs on or stays asleep. One child's failure does not stop the others. */
  fork(options: ForkOptions = {}): Promise<Forked> {
    return fork(this.#context, options);
  }

  /**
   * Its parent continues from this fork. It and the other forks of the same snapshot are deleted.
   * Without `force`, it is a `conflict` if the parent has changed since the fork.
   */
  promote(options: PromoteOptions = {}): Promise<Restored> {
    return promote(this.#context, options);
  }

  /** The whole family, from its first ancestor, or with `limit` only its oldest forks. It wakes nothing. */
  async tree(options: { limit?: number | undefined } = {}): Promise<Tree[]> {
    assertKnown('tree', options, ['limit']);
    return tree(this.#context, options.limit);
  }

  /** If `step` throws, the VM is rolled back to before it, and the error is thrown on. Attempts on one VM take turns. */
  attempt<T>(step: (vm: this) => T | Promise<T>, options: AttemptOptions = {}): Promise<T> {
    return attempt(this.#context, () => step(this), options);
  }

  /** Runs attempts on forks, scores them, promotes the best and deletes them all. */
  race<T>(options: RaceOptions<T>): Promise<RaceResult<T>> {
    return race(this.#context, options, (context) => new VmHandle(context));
  }

  /** What this fork has changed in a folder since it was forked. */
  async diff(folder: string, options: DiffOptions = {}): Promise<Change[]> {
    assertKnown('diff', options, [...REQUEST, 'exclude']);
    return (await import('./branching/diff.js')).diff(this.#context, folder, options);
  }

  /** Applies that to its parent, whole or not at all. Gives what changed there. */
  async merge(folder: string, options: MergeOptions = {}): Promise<Change[]> {
    assertKnown('merge', options, [...REQUEST, 'exclude', 'resolve', 'dryRun']);
    return (await import('./branching/merge.js')).merge(this.#context, folder, options);
  }
}
