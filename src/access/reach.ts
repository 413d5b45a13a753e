// Keeps a caller that is limited to some VMs from the others, wherever a request touches more than the VM it names.
import { hasCode, TorporError } from '../../schemas/errors.js';
import { LIMITS } from '../../schemas/limits.js';
import { quote } from '../../schemas/parsing/parse.js';
import type { PageRequest } from '../../schemas/requests/status.js';
import { Parent } from '../../schemas/values/views.js';
import { forkNames } from '../client/branching/fork.js';
import type { CloudEvent, Snapshot, Torpor, Tree, Vm } from '../client/index.js';
import { matches, matchesAny } from './patterns.js';

/** Their subject is a host, a template or a snapshot, which may have the name of a VM. */
const NOT_OF_A_VM = /^(torpor\.)?(host\.|template\.|snapshot\.delete)/;

export interface Limit {
  /** Patterns of names. Without them, every VM. */
  vms: string[] | undefined;
  /** Narrows `vms` to the VMs with certain uids. A name can pass to another VM, and a uid cannot. */
  hasUid?: ((uid: string) => boolean) | undefined;
  /** For refusals: who is limited, and how to change that. */
  who: string;
  remedy: string;
}

export function isOwnSnapshot({ earlier, kept }: Vm, snapshot: string): boolean {
  return [...earlier, ...kept].some(({ name }) => name === snapshot);
}

export class Reach {
  #snapshots: Promise<Snapshot[]> | undefined;

  /** Make one for each request, as it remembers what it has read. */
  constructor(
    private readonly client: Torpor,
    private readonly limit: Limit,
  ) {}

  get isLimited(): boolean {
    return this.limit.vms !== undefined;
  }

  has(vm: string): boolean {
    return matchesAny(this.limit.vms, vm);
  }

  /** Checks only the name, which is all that a new VM has. */
  assert(vm: string): void {
    if (!this.has(vm)) throw this.#refusal(quote(vm));
  }

  /** Checks the name, and the VM that has it now. */
  async assertVm(vm: string): Promise<void> {
    this.assert(vm);
    if (!this.limit.hasUid) return;
    const found = await this.findVm(vm);
    if (!found || !this.#hasVm(vm, found.uid)) throw this.#refusal(quote(vm));
  }

  assertUnlimited(what: string): void {
    if (this.limit.vms) throw this.#refusal(what);
  }

  /** Another's is refused as one that does not exist is. `vm` may also name its own `earlier` and `kept` snapshots. */
  async assertSnapshot(snapshot: string | undefined, vm?: string): Promise<void> {
    if (!this.limit.vms || snapshot === undefined) return;
    const found = await this.findSnapshot(snapshot);
    if (found && this.#hasVm(found.vm, found.uid)) return;
    if (!found && vm !== undefined && isOwnSnapshot(await this.client.get(vm), snapshot)) return;
    throw new TorporError(
      'not_found',
      `None of your VMs has a snapshot named ${snapshot}. List them, and check the name.`,
    );
  }

  /** The host's own refusal would say whose it is. */
  async assertSnapshotName(snapshot: string | undefined): Promise<void> {
    const found = this.limit.vms && snapshot !== undefined ? await this.findSnapshot(snapshot) : undefined;
    if (found && !this.#hasVm(found.vm, found.uid))
      throw new TorporError('conflict', `The name ${found.name} is taken. Choose another.`);
  }

  /** Names that are made up end at random, so a pattern has to allow every ending. */
  assertForks(parent: string, names?: string[]): void {
    if (names) {
      names.forEach((name) => this.assert(name));
      return;
    }
    const stem = forkNames(parent, '', 1)
      .names.join()
      .replace(/\w+-1$/, '');
    if (this.limit.vms?.some((pattern) => pattern.endsWith('*') && matches(pattern, stem)) === false)
      throw this.#refusal(`forks named ${stem}*`);
  }

  /** A promotion, a diff and a merge all work on the parent. The first also deletes the other forks. */
  async assertParent(vm: string, { withSiblings = false } = {}): Promise<void> {
    const parent = this.limit.vms && (await this.client.get(vm)).parent;
    if (!parent) return;
    if (!this.#hasVm(parent.vm, parent.uid)) throw this.#refusal(`the parent of ${vm}`);
    const forks = withSiblings ? await this.client.listForks(parent.vm) : [];
    const siblings = forks.filter(
      (fork) => fork.state !== 'deleted' && fork.parent.snapshot === parent.snapshot,
    );
    if (!siblings.every(({ name, uid }) => this.#hasVm(name, uid)))
      throw this.#refusal('every fork that this would delete, which "keep" would spare');
  }

  sees({ type, subject, data }: CloudEvent): boolean {
    if (!this.limit.vms) return true;
    return (
      this.has(subject) && !NOT_OF_A_VM.test(type === 'torpor.command.rejected' ? String(data.command) : type)
    );
  }

  /** Sets the `parent` of a VM, a fork or an event's data to null if the caller does not reach it. */
  hideParent<T>(view: T): T {
    const parent =
      view instanceof Object && 'parent' in view ? Parent.safeParse(view.parent).data : undefined;
    return parent && !this.#hasVm(parent.vm, parent.uid) ? { ...view, parent: null } : view;
  }

  /** The forks of a VM that is left out take its place. */
  prune(trees: Tree[]): Tree[] {
    return trees.flatMap((tree) =>
      this.has(tree.name) ? [{ ...tree, forks: this.prune(tree.forks) }] : this.prune(tree.forks),
    );
  }

  async listSnapshots(): Promise<Snapshot[]> {
    return (await this.#allSnapshots()).filter(({ vm, uid }) => this.#hasVm(vm, uid));
  }

  /** The bus's own `next` is a VM's name, so this reads on until it can give one of the caller's. */
  async listPage(page: PageRequest, signal: AbortSignal): Promise<{ vms: Vm[]; next: string | null }> {
    const { vms: patterns } = this.limit;
    if (!patterns) return this.client.listPage(page);
    const prefixes = patterns.map((pattern) => pattern.replace(/\*.*/, '')).sort();
    const { limit = LIMITS.pageItems } = page;
    const vms: Vm[] = [];
    for (let after: string | null = page.after ?? ''; after !== null && vms.length <= limit;) {
      signal.throwIfAborted();
      const at: string = after;
      const prefix = prefixes.find((each) => each > at || at.startsWith(each));
      if (prefix === undefined) break;
      // The names between two prefixes are skipped, not read.
      const before = /^[A-Za-z0-9]/.test(prefix) ? prefix.slice(0, -1) : '';
      const read = await this.client.listPage({ after: (before > at ? before : at) || undefined });
      vms.push(
        ...read.vms.filter(({ name, uid }) => this.#hasVm(name, uid)).map((vm) => this.hideParent(vm)),
      );
      after = read.next;
    }
    return { vms: vms.slice(0, limit), next: vms.length > limit ? (vms[limit - 1]?.name ?? null) : null };
  }

  /** Finds any snapshot, also one that the caller does not reach. */
  async findSnapshot(snapshot: string): Promise<Snapshot | undefined> {
    return (await this.#allSnapshots()).find(({ name }) => name === snapshot);
  }

  /** Finds any VM, also one that is deleted or that the caller does not reach. */
  findVm(vm: string): Promise<Vm | undefined> {
    return this.client.get(vm).catch((error: unknown) => {
      if (!hasCode(error, 'not_found')) throw error;
      return undefined;
    });
  }

  #allSnapshots(): Promise<Snapshot[]> {
    return (this.#snapshots ??= this.client.listSnapshots());
  }

  #hasVm(name: string, uid: string): boolean {
    return this.has(name) && (this.limit.hasUid?.(uid) ?? true);
  }

  #refusal(what: string): TorporError {
    const { who, remedy } = this.limit;
    return new TorporError(
      'forbidden',
      `${who} is limited to some VMs, and does not reach ${what}. ${remedy}`,
    );
  }
}
