import type { EgressRefusal } from '../../../../schemas/values/egress.js';

/** After a burst of this many reports, refusals cause one report in each interval. */
const BURST = 10;
const INTERVAL_MS = 10_000;
const MAX_NAME_LENGTH = 255;

const EXPLANATIONS = {
  name: 'This VM\'s network policy does not have that name and port. Add them to its "network".',
  address: 'That name resolves only to closed addresses. Add their range to this VM\'s "network".',
  unnamed: "This VM's network policy does not open that address. Use a host name that the policy allows.",
  request:
    'The request must have one Host, which matches its TLS name and target, and cannot be a CONNECT or a TRACE.',
  certificate:
    'The server\'s certificate could not be verified, so nothing was sent. For a private authority, set the secret\'s "ca".',
};

/** The guest is told this error's message. */
export class Refused extends Error {
  constructor(readonly reason: EgressRefusal['reason']) {
    super(EXPLANATIONS[reason]);
  }
}

/** Reports refusals at a rate that the guest cannot raise. Those that have to wait share a report. */
export class Refusals {
  #nextAtMs = -Infinity;
  #waiting: EgressRefusal | undefined;
  #timer: NodeJS.Timeout | undefined;

  /** `send` returns false while no worker listens. */
  constructor(private readonly send: (refusal: EgressRefusal) => boolean) {}

  report({ name, address, ...rest }: Omit<EgressRefusal, 'count'>): void {
    const where = name === undefined ? { address } : { name: printable(name) };
    this.#waiting = { ...rest, ...where, count: (this.#waiting?.count ?? 0) + 1 };
    if (!this.#timer) this.#sendWhenDue();
  }

  #sendWhenDue(): void {
    this.#timer = undefined;
    const nowMs = performance.now();
    const waitMs = this.#nextAtMs - nowMs;
    if (waitMs <= 0 && this.#waiting && this.send(this.#waiting)) {
      this.#waiting = undefined;
      this.#nextAtMs = Math.max(this.#nextAtMs, nowMs - (BURST - 1) * INTERVAL_MS) + INTERVAL_MS;
    } else this.#timer = setTimeout(() => this.#sendWhenDue(), waitMs > 0 ? waitMs : INTERVAL_MS).unref();
  }
}

/** A guest can put any bytes in a name. */
function printable(name: string): string {
  return name.slice(0, MAX_NAME_LENGTH).replace(/[^ -~]/g, '?');
}
