import { LRUCache } from 'lru-cache';
import type { AttemptResult } from '../../../schemas/guest/protocol.js';
import type { Cause, EventCause } from '../../../schemas/records/cause.js';
import { type Position, positionKey } from '../../../schemas/records/position.js';
import type { Restore } from '../../../src/lifecycle/transitions/vm.js';
import { type Span, Tracing } from '../../../src/tracing/tracing.js';
import type { Metrics } from './metrics.js';

/** How many requests are remembered. A host never has this many that have left their queue and not yet started. */
const TAKEN_REQUESTS = 10_000;

/** Turns what happens to a host's messages, execs and restores into spans and metrics. By default it does neither. */
export class Telemetry {
  /** The requests whose time in the queue has been reported, each with its trace. */
  readonly #taken = new LRUCache<string, Pick<Cause, 'traceparent'>>({ max: TAKEN_REQUESTS });

  constructor(
    private readonly tracing = new Tracing(),
    private readonly metrics?: Metrics,
  ) {}

  get isTracing(): boolean {
    return this.tracing.isOn;
  }

  /**
   * Call whenever the VM's owner takes a request up. The first call ends its time in the queue, which began at
   * `storedAt`. A request that came with no trace gets one.
   */
  taken(vm: string, kind: 'message' | 'exec', cause: Cause, storedAt: Position): Cause {
    if (!this.tracing.isOn && !this.metrics) return cause;
    const key = `${vm} ${positionKey(storedAt)}`;
    if (!this.#taken.has(key)) {
      const startMs = storedAt.timeUs / 1000;
      const attributes = { ...attributesOf(vm, cause), 'torpor.request.kind': kind };
      const span = this.tracing.begin('torpor.queue', { parent: cause.traceparent, startMs, attributes });
      span.end();
      this.#taken.set(key, { traceparent: cause.traceparent ?? span.traceparent });
      if (kind === 'message') this.metrics?.onMessagePhase('queue', Date.now() - startMs);
    }
    return { ...cause, ...this.#taken.get(key) };
  }

  restored(vm: string, { cause, reason, timings, generation }: Restore): void {
    this.metrics?.onRestore(reason, timings);
    if (!this.tracing.isOn) return;
    const phases = Object.entries(timings).map(([phase, ms]) => [`torpor.restore.${phase}`, ms] as const);
    const attributes = {
      ...attributesOf(vm, cause),
      ...Object.fromEntries(phases),
      'torpor.restore.reason': reason,
      'torpor.generation': generation.counter,
    };
    const startMs = Date.now() - (timings.totalMs ?? 0);
    this.tracing.begin('torpor.wake', { parent: cause?.traceparent, startMs, attributes }).end();
  }

  /** The attempt ends with no result if its VM sleeps or is lost. */
  attempt(
    vm: string,
    cause: Cause,
    { attempt, isReplay }: { attempt: number; isReplay: boolean },
  ): { traceparent: string | undefined; end: (result: AttemptResult | undefined) => void } {
    const startMs = performance.now();
    const attributes = { ...attributesOf(vm, cause), 'torpor.attempt': attempt, 'torpor.replay': isReplay };
    const span = this.tracing.begin('torpor.attempt', {
      parent: cause.traceparent,
      kind: 'consumer',
      attributes,
    });
    return {
      traceparent: span.traceparent,
      end: (result) => {
        const error = result?.kind === 'failure' ? result.code : undefined;
        span.end({ error, attributes: { 'torpor.outcome': result?.kind ?? 'suspended' } });
        if (!result || isReplay) return;
        this.metrics?.onMessagePhase('attempt', performance.now() - startMs);
        if (error !== undefined) this.metrics?.onAttemptFailed(error);
      },
    };
  }

  /** `outcome` is `answered`, or the code of the error that the sender got. */
  messageEnded({ position }: Cause, outcome: string): void {
    this.metrics?.onMessageEnded(outcome);
    if (outcome === 'answered') this.metrics?.onMessagePhase('total', Date.now() - position.timeUs / 1000);
  }

  exec(vm: string, cause: EventCause): Span {
    return this.tracing.begin('torpor.exec', {
      parent: cause.traceparent,
      attributes: attributesOf(vm, cause),
    });
  }
}

function attributesOf(vm: string, cause: EventCause | undefined): Record<string, string | undefined> {
  return { 'torpor.vm': vm, 'torpor.request.id': cause?.id };
}
