// Keeps a caller that is limited to some VMs from the others, wherever a request touches more than the VM it names.
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { PageRequest } from '../../../schemas/status.js';
import { forkNames } from '../../client/branching/fork.js';
import type { CloudEvent, Snapshot, Torpor, Tree, Vm } from '../../client/index.js';
import { matches, matchesAny } from '../patterns.js';

/** Their subject is a host, a template or a snapshot, which may have the name of a VM. */
const NOT_OF_A_VM = /^(torpor\.)?(host\.|template\.|snapshot\.delete)/;

export interface Limit {
  /** Patterns of names. Without them, every VM. */
  vms: string[] | undefined;
  /** For refusals: who is limited, and how to change that. */
  who: string;
  remedy: string;
  assert: (vm: string) => void;
}

export class Reach {
  readonly assert: (vm: string) => void;
  readonly #client: Torpor;
  readonly #limit: Limit;

  constructor(client: Torpor, limit: Limit) {
    this.#client = client;
    this.#limit = limit;
    this.assert = limit.assert;
  }

  get isLimited(): boolean {
    return this.#limit.vms !== undefined;
  }

  has(vm: string): boolean {
    return matchesAny(this.#limit.vms, vm);
  }

  assertUnlimited(what: string): void {
    if (this.#limit.vms) throw this.#refusal(what);
  }

  /** A host's secrets are those of all its VMs. */
  assertOptions({ secrets = [] }: { secrets?: string[] | undefined } = {}): void {
    if (secrets.length > 0) this.assertUnlimited("a host's secrets, other than those that a template names");
  }

  /** Another's is refused as one that does not exist is. `vm` may also name its own automatic snapshots. */
  async assertSnapshot(snapshot: string | undefined, vm?: string): Promise<void> {
    if (!this.#limit.vms || snapshot === undefined) return;
    const found = await this.#find(snapshot);
    const earlier = found || vm === undefined ? [] : (await this.#client.get(vm)).earlier;
    if (found ? this.has(found.vm) : earlier.some(({ name }) => name === snapshot)) return;
    throw new TorporError(
      'not_found',
      `None of your VMs has a snapshot named ${snapshot}. List them, and check the name.`,
    );
  }

  /** The host's own refusal would say whose it is. */
  async assertSnapshotName(snapshot: string | undefined): Promise<void> {
    const found = this.#limit.vms && snapshot !== undefined ? await this.#find(snapshot) : undefined;
    if (found && !this.has(found.vm))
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
    if (this.#limit.vms?.some((pattern) => pattern.endsWith('*') && matches(pattern, stem)) === false)
      throw this.#refusal(`forks named ${stem}*`);
  }

  /** A promotion, a diff and a merge all work on the parent. The first also deletes the other forks. */
  async assertParent(vm: string, { withSiblings = false } = {}): Promise<void> {
    const parent = this.#limit.vms && (await this.#client.get(vm)).parent;
    if (!parent) return;
    this.assert(parent.vm);
    const forks = withSiblings ? await this.#client.listForks(parent.vm) : [];
    const siblings = forks.filter(
      (fork) => fork.state !== 'deleted' && fork.parent.snapshot === parent.snapshot,
    );
    if (!siblings.every(({ name }) => this.has(name)))
      throw this.#refusal('every fork that this would delete, which "keep" would spare');
  }

  sees({ type, subject, data }: CloudEvent): boolean {
    if (!this.#limit.vms) return true;
    return (
      this.has(subject) && !NOT_OF_A_VM.test(type === 'torpor.command.rejected' ? String(data.command) : type)
    );
  }

  /** The forks of a VM that is left out take its place. */
  prune(trees: Tree[]): Tree[] {
    return trees.flatMap((tree) =>
      this.has(tree.name) ? [{ ...tree, forks: this.prune(tree.forks) }] : this.prune(tree.forks),
    );
  }

  async listSnapshots(): Promise<Snapshot[]> {
    return (await this.#client.listSnapshots()).filter(({ vm }) => this.has(vm));
  }

  /** The bus's own `next` is a VM's name, so this reads on until it can give one of the caller's. */
  async listPage(page: PageRequest, signal: AbortSignal): Promise<{ vms: Vm[]; next: string | null }> {
    const { vms: patterns } = this.#limit;
    if (!patterns) return this.#client.listPage(page);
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
      const read = await this.#client.listPage({ after: (before > at ? before : at) || undefined });
      vms.push(...read.vms.filter(({ name }) => this.has(name)));
      after = read.next;
    }
    return { vms: vms.slice(0, limit), next: vms.length > limit ? (vms[limit - 1]?.name ?? null) : null };
  }

  async #find(snapshot: string): Promise<Snapshot | undefined> {
    return (await this.#client.listSnapshots()).find(({ name }) => name === snapshot);
  }

  #refusal(what: string): TorporError {
    const { who, remedy } = this.#limit;
    return new TorporError(
      'forbidden',
      `${who} is limited to some VMs, and does not reach ${what}. ${remedy}`,
    );
  }
}
