import { isAboutVm } from '../../schemas/events/subject.js';
import { LIMITS } from '../../schemas/limits.js';
import type { PageRequest } from '../../schemas/requests/status.js';
import { matchesAny } from '../../schemas/values/patterns.js';
import { Parent } from '../../schemas/values/views.js';
import type { CloudEvent, Snapshot, Torpor, Tree, Vm } from '../client/index.js';
import { allowsVm, type Principal } from './principal.js';

/** Filters lists, trees and events down to the VMs that a principal may see. It refuses nothing. */
export class Visibility {
  constructor(
    private readonly client: Pick<Torpor, 'listPage' | 'listSnapshots'>,
    private readonly principal: Principal,
  ) {}

  showsName(vm: string): boolean {
    return matchesAny(this.principal.vms, vm);
  }

  showsEvent(event: CloudEvent): boolean {
    if (!this.principal.vms) return true;
    // A refusal names another caller, and that caller's address.
    if (event.type.startsWith('torpor.access.')) return false;
    return this.showsName(event.subject) && isAboutVm(event);
  }

  /** Sets the `parent` of a VM, a fork or an event's data to null if the principal may not see that parent. */
  hideParent<T>(view: T): T {
    const parent =
      view instanceof Object && 'parent' in view ? Parent.safeParse(view.parent).data : undefined;
    return parent && !allowsVm(this.principal, parent.vm, parent.uid) ? { ...view, parent: null } : view;
  }

  /** Removes the VMs that the principal may not see. The forks of a removed VM take its place. */
  prune(trees: Tree[]): Tree[] {
    return trees.flatMap((tree) =>
      this.showsName(tree.name) ? [{ ...tree, forks: this.prune(tree.forks) }] : this.prune(tree.forks),
    );
  }

  /** Lists the visible snapshots of one VM, or of all. */
  async listSnapshots(onlyVm?: string): Promise<Snapshot[]> {
    const snapshots = await this.client.listSnapshots();
    return snapshots.filter(({ vm, uid }) => vm === (onlyVm ?? vm) && allowsVm(this.principal, vm, uid));
  }

  /** Lists one page. The bus's `next` may name a hidden VM, so this reads on until its own `next` is a visible name. */
  async listVms(page: PageRequest, signal: AbortSignal): Promise<{ vms: Vm[]; next: string | null }> {
    if (!this.principal.vms) return this.client.listPage(page);
    const prefixes = this.principal.vms.map((pattern) => pattern.replace(/\*.*/, '')).sort();
    const { limit = LIMITS.pageItems } = page;
    const vms: Vm[] = [];
    for (let after: string | null = page.after ?? ''; after !== null && vms.length <= limit;) {
      signal.throwIfAborted();
      const cursor: string = after;
      const prefix = prefixes.find((each) => each > cursor || cursor.startsWith(each));
      if (prefix === undefined) break;
      // The names between two prefixes are skipped, not read. `after` must be a valid name, so it starts with a letter or digit.
      const beforePrefix = /^[A-Za-z0-9]/.test(prefix) ? prefix.slice(0, -1) : '';
      const busPage = await this.client.listPage({
        after: (beforePrefix > cursor ? beforePrefix : cursor) || undefined,
      });
      const visible = busPage.vms.filter(({ name, uid }) => allowsVm(this.principal, name, uid));
      vms.push(...visible.map((vm) => this.hideParent(vm)));
      after = busPage.next;
    }
    return { vms: vms.slice(0, limit), next: vms.length > limit ? (vms[limit - 1]?.name ?? null) : null };
  }
}
