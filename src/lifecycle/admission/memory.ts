// Which VMs have a host's memory, which wait for it, and which must sleep to make room.

interface Tenant {
  memoryMib: number;
  isAdmitted: boolean;
  /** While it could be evicted. */
  idleSinceMs?: number | undefined;
  isSqueezed?: boolean;
  /** Tells its actor of a change. A VM that another host has only offered has none yet. */
  ring: (() => void) | undefined;
}

export class Room {
  /** Those that wait are admitted in this order. */
  readonly #tenants = new Map<string, Tenant>();

  constructor(readonly totalMib: number) {}

  /** What is left once those that are next have theirs. */
  get spare(): { freeMib: number; idleMib: number } {
    const freeMib = this.totalMib - this.#sum(({ isAdmitted }) => isAdmitted) - sumOf(this.#next);
    return { freeMib: Math.max(freeMib, 0), idleMib: Math.max(this.#sum(isIdle) + Math.min(freeMib, 0), 0) };
  }

  /** Admits it, or gives it a place in the queue. Says when it will have room: `soon` needs only idle VMs to go. */
  ask(vm: string, memoryMib: number, ring?: () => void): 'now' | 'soon' | 'ever' {
    const known = this.#tenants.get(vm);
    const tenant = known ?? { memoryMib, isAdmitted: false, ring };
    // It is told by the answer.
    const kept = ring ?? tenant.ring;
    Object.assign(tenant, {
      memoryMib,
      isAdmitted: tenant.isAdmitted && memoryMib <= tenant.memoryMib,
      ring: undefined,
    });
    this.#tenants.set(vm, tenant);
    this.#admit();
    tenant.ring = kept;
    if (tenant.isAdmitted) return 'now';
    return this.#next.includes(tenant) ? 'soon' : 'ever';
  }

  /** For a machine that runs already, and has the memory whether or not there is room. */
  occupy(vm: string, memoryMib: number, ring: () => void): void {
    this.#tenants.set(vm, { memoryMib, isAdmitted: true, ring });
    this.balance();
  }

  leave(vm: string): void {
    if (this.#tenants.delete(vm)) this.balance();
  }

  /** For an offer that no actor has taken up. */
  withdraw(vm: string): void {
    if (!this.#tenants.get(vm)?.ring) this.leave(vm);
  }

  /** Returns whether it is to be evicted. */
  report(vm: string, idleSinceMs: number | undefined): boolean {
    const tenant = this.#tenants.get(vm);
    if (!tenant || tenant.idleSinceMs === idleSinceMs) return tenant?.isSqueezed ?? false;
    Object.assign(tenant, { idleSinceMs, isSqueezed: false });
    this.balance();
    return tenant.isSqueezed ?? false;
  }

  /** Admits those that fit, and has the longest idle make room for the rest. */
  balance(): void {
    this.#admit();
    let lackingMib =
      this.#sum(({ isAdmitted, isSqueezed }) => isAdmitted && !isSqueezed) +
      sumOf(this.#next) -
      this.totalMib;
    if (lackingMib <= 0) return;
    const idle = [...this.#tenants.values()].filter((tenant) => isIdle(tenant) && !tenant.isSqueezed);
    for (const tenant of idle.sort((a, b) => (a.idleSinceMs ?? 0) - (b.idleSinceMs ?? 0))) {
      if (lackingMib <= 0) return;
      lackingMib -= tenant.memoryMib;
      tenant.isSqueezed = true;
      tenant.ring?.();
    }
  }

  /** Those that wait only for idle VMs to go. One that would not fit even then holds up no other. */
  get #next(): Tenant[] {
    let leftMib = this.totalMib - this.#sum((tenant) => tenant.isAdmitted && !isIdle(tenant));
    return [...this.#tenants.values()].filter(({ isAdmitted, memoryMib }) => {
      if (isAdmitted || memoryMib > leftMib) return false;
      leftMib -= memoryMib;
      return true;
    });
  }

  #admit(): void {
    let freeMib = this.totalMib - this.#sum(({ isAdmitted }) => isAdmitted);
    for (const tenant of this.#next) {
      if (tenant.memoryMib > freeMib) return;
      freeMib -= tenant.memoryMib;
      tenant.isAdmitted = true;
      tenant.ring?.();
    }
  }

  #sum(counts: (tenant: Tenant) => boolean): number {
    return sumOf([...this.#tenants.values()].filter(counts));
  }
}

function sumOf(tenants: Tenant[]): number {
  return tenants.reduce((sum, { memoryMib }) => sum + memoryMib, 0);
}

function isIdle({ idleSinceMs }: Tenant): boolean {
  return idleSinceMs !== undefined;
}
