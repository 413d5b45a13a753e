// Keeps a principal that is limited to some VMs away from the others. Only `authorize` uses these checks.
import { TorporError } from '../../schemas/errors.js';
import { quote } from '../../schemas/parsing/parse.js';
import { matches, matchesAny } from '../../schemas/values/patterns.js';
import { forkNames } from '../client/branching/fork.js';
import type { Torpor } from '../client/index.js';
import { isOwnSnapshot, type Lookups } from './lookups.js';
import { allowsVm, type Principal } from './principal.js';

export class VmChecks {
  constructor(
    private readonly client: Pick<Torpor, 'get' | 'listForks'>,
    private readonly lookups: Lookups,
    private readonly principal: Principal,
  ) {}

  assertName(vm: string): void {
    if (!matchesAny(this.principal.vms, vm)) throw this.#refusal(quote(vm));
  }

  /** Checks the name, and the VM that has it now. */
  async assertVm(vm: string): Promise<void> {
    this.assertName(vm);
    if (!this.principal.ownsUid) return;
    const found = await this.lookups.findVm(vm);
    if (!found || !allowsVm(this.principal, vm, found.uid)) throw this.#refusal(quote(vm));
  }

  assertUnlimited(what: string): void {
    if (this.principal.vms) throw this.#refusal(what);
  }

  /** Someone else's snapshot is refused as if it did not exist. With `vm`, the snapshots in that VM's record pass too. */
  async assertSnapshot(snapshot: string | undefined, vm?: string): Promise<void> {
    if (!this.principal.vms || snapshot === undefined) return;
    const found = await this.lookups.findSnapshot(snapshot);
    if (found && allowsVm(this.principal, found.vm, found.uid)) return;
    if (!found && vm !== undefined && isOwnSnapshot(await this.client.get(vm), snapshot)) return;
    const message = `None of your VMs has a snapshot named ${snapshot}. List them, and check the name.`;
    throw new TorporError('not_found', message);
  }

  /** Refuses a name that someone else's snapshot has, because the host's own refusal would say whose it is. */
  async assertSnapshotName(snapshot: string | undefined): Promise<void> {
    if (!this.principal.vms || snapshot === undefined) return;
    const found = await this.lookups.findSnapshot(snapshot);
    if (found && !allowsVm(this.principal, found.vm, found.uid))
      throw new TorporError('conflict', `The name ${found.name} is taken. Choose another.`);
  }

  assertForkNames(parent: string, names?: string[]): void {
    if (names) return names.forEach((name) => this.assertName(name));
    // Generated names, such as "parent-1a2b3c4d-1", end at random, so a pattern has to allow every ending.
    const [example = ''] = forkNames(parent, '', 1).names;
    const stem = example.replace(/\w+-1$/, '');
    if (this.principal.vms?.some((pattern) => pattern.endsWith('*') && matches(pattern, stem)) === false)
      throw this.#refusal(`forks named ${stem}*`);
  }

  /** A promotion, a diff and a merge all work on the fork's parent. A promotion also deletes the fork's siblings. */
  async assertParent(fork: string, withSiblings = false): Promise<void> {
    const parent = this.principal.vms && (await this.client.get(fork)).parent;
    if (!parent) return;
    if (!allowsVm(this.principal, parent.vm, parent.uid)) throw this.#refusal(`the parent of ${fork}`);
    const forks = withSiblings ? await this.client.listForks(parent.vm) : [];
    const siblings = forks.filter(
      (other) => other.state !== 'deleted' && other.parent.snapshot === parent.snapshot,
    );
    if (!siblings.every(({ name, uid }) => allowsVm(this.principal, name, uid)))
      throw this.#refusal('every fork that this would delete, which "keep" would spare');
  }

  #refusal(what: string): TorporError {
    const { label, remedies, describeVmRefusal } = this.principal;
    const usual = `${label} is limited to some VMs, and does not reach ${what}. ${remedies.vms}`;
    return new TorporError('forbidden', describeVmRefusal?.(what) ?? usual);
  }
}
