interface Reservation {
  memoryMib: number;
  isAdmitted: boolean;
  /** Set while the VM could be evicted. */
  idleSinceMs?: number | undefined;
  mustEvict?: boolean;
  /** Tells the VM's actor of a change. A VM that another host has only offered has no actor yet. */
  onChange: (() => void) | undefined;
}

/** Decides which VMs have a host's memory, which wait for it, and which must sleep to make room. */
export class MemoryAdmission {
  /** Waiting VMs are admitted in the order of this map. */
  readonly #reservations = new Map<string, Reservation>();

  constructor(readonly totalMib: number) {}

  /** The memory that is free, and that idle VMs hold, once the VMs that are next have theirs. */
  get spare(): { freeMib: number; idleMib: number } {
    const freeMib = this.totalMib - this.#sum(({ isAdmitted }) => isAdmitted) - sumOf(this.#nextInLine);
    return { freeMib: Math.max(freeMib, 0), idleMib: Math.max(this.#sum(isIdle) + Math.min(freeMib, 0), 0) };
  }

  /** Admits the VM or queues it, and says when it has room. `soon`: after evictions. `ever`: once busy VMs are idle. */
  reserveOrQueue(vm: string, memoryMib: number, onChange?: () => void): 'now' | 'soon' | 'ever' {
    const reservation = this.#reservations.get(vm) ?? { memoryMib, isAdmitted: false, onChange };
    const listener = onChange ?? reservation.onChange;
    reservation.isAdmitted &&= memoryMib <= reservation.memoryMib;
    reservation.memoryMib = memoryMib;
    // The caller learns of an admission now from the return value.
    reservation.onChange = undefined;
    this.#reservations.set(vm, reservation);
    this.#admit();
    reservation.onChange = listener;
    if (reservation.isAdmitted) return 'now';
    return this.#nextInLine.includes(reservation) ? 'soon' : 'ever';
  }

  /** Counts a machine that runs already, and so has its memory whether or not there is room. */
  occupy(vm: string, memoryMib: number, onChange: () => void): void {
    this.#reservations.set(vm, { memoryMib, isAdmitted: true, onChange });
    this.balance();
  }

  leave(vm: string): void {
    if (this.#reservations.delete(vm)) this.balance();
  }

  /** Frees the memory that was kept for an offered VM, unless an actor has come for it. */
  releaseIfUnclaimed(vm: string): void {
    if (!this.#reservations.get(vm)?.onChange) this.leave(vm);
  }

  /** Notes since when the VM has been idle, if it is. Returns whether it must be evicted. */
  report(vm: string, idleSinceMs: number | undefined): boolean {
    const reservation = this.#reservations.get(vm);
    if (reservation && reservation.idleSinceMs !== idleSinceMs) {
      reservation.idleSinceMs = idleSinceMs;
      reservation.mustEvict = false;
      this.balance();
    }
    return reservation?.mustEvict ?? false;
  }

  /** Admits the VMs that fit, and has those that have been idle longest make room for the rest. */
  balance(): void {
    this.#admit();
    const stayingMib = this.#sum(({ isAdmitted, mustEvict }) => isAdmitted && !mustEvict);
    let lackingMib = stayingMib + sumOf(this.#nextInLine) - this.totalMib;
    if (lackingMib <= 0) return;
    const idle = [...this.#reservations.values()].filter((each) => isIdle(each) && !each.mustEvict);
    for (const reservation of idle.sort((a, b) => (a.idleSinceMs ?? 0) - (b.idleSinceMs ?? 0))) {
      if (lackingMib <= 0) return;
      lackingMib -= reservation.memoryMib;
      reservation.mustEvict = true;
      reservation.onChange?.();
    }
  }

  /** The VMs that wait only for idle VMs to go. A VM that would not fit even then holds up no other. */
  get #nextInLine(): Reservation[] {
    let leftMib = this.totalMib - this.#sum((each) => each.isAdmitted && !isIdle(each));
    return [...this.#reservations.values()].filter(({ isAdmitted, memoryMib }) => {
      if (isAdmitted || memoryMib > leftMib) return false;
      leftMib -= memoryMib;
      return true;
    });
  }

  #admit(): void {
    let freeMib = this.totalMib - this.#sum(({ isAdmitted }) => isAdmitted);
    for (const reservation of this.#nextInLine) {
      if (reservation.memoryMib > freeMib) return;
      freeMib -= reservation.memoryMib;
      reservation.isAdmitted = true;
      reservation.onChange?.();
    }
  }

  #sum(counts: (reservation: Reservation) => boolean): number {
    return sumOf([...this.#reservations.values()].filter(counts));
  }
}

function sumOf(reservations: Reservation[]): number {
  return reservations.reduce((sum, { memoryMib }) => sum + memoryMib, 0);
}

function isIdle({ idleSinceMs }: Reservation): boolean {
  return idleSinceMs !== undefined;
}
