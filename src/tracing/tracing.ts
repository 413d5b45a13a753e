// Spans for OpenTelemetry. A request's context travels as a W3C `traceparent`, so nothing here keeps a current span.
import {
  type Attributes,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
  type Tracer,
} from '@opentelemetry/api';

export interface SpanOptions {
  /** The `traceparent` of the caller. Without it, the span begins a trace. */
  parent?: string | undefined;
  /** On the wall clock. The default is now. */
  startMs?: number;
  kind?: 'server' | 'consumer';
  attributes?: Attributes;
}

export interface Span {
  /** The context to pass on. It is the parent's if no spans are exported. */
  traceparent: string | undefined;
  /** `error` is an error's code. Its message is left out, as it can quote a user's data. */
  end(outcome?: { error?: string | undefined; attributes?: Attributes }): void;
}

const KINDS = { server: SpanKind.SERVER, consumer: SpanKind.CONSUMER };

export class Tracing {
  /** With no arguments, it exports nothing. */
  constructor(
    private readonly tracer?: Tracer,
    readonly close: () => Promise<void> = () => Promise.resolve(),
  ) {}

  /** The OpenTelemetry SDK is loaded only if the standard variables name somewhere to send spans. */
  static async open(service: string, warn: (message: string) => void): Promise<Tracing> {
    const { OTEL_SDK_DISABLED, OTEL_TRACES_EXPORTER, ...env } = process.env;
    const exporter = OTEL_TRACES_EXPORTER?.trim().toLowerCase();
    const isWanted = exporter || env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT || env.OTEL_EXPORTER_OTLP_ENDPOINT;
    if (!isWanted || exporter === 'none' || OTEL_SDK_DISABLED?.trim().toLowerCase() === 'true')
      return new Tracing();
    const provider = await (await import('./provider.js')).openProvider(service, warn);
    const close = (): Promise<void> =>
      provider.shutdown().catch(() => warn('The last spans could not be exported.'));
    return new Tracing(provider.getTracer('torpor'), close);
  }

  get isOn(): boolean {
    return this.tracer !== undefined;
  }

  begin(name: string, { parent, startMs, kind, attributes }: SpanOptions): Span {
    if (!this.tracer) return { traceparent: parent, end: () => undefined };
    const [, traceId, spanId = '', flags = ''] = parent?.split('-') ?? [];
    const context = traceId
      ? trace.setSpanContext(ROOT_CONTEXT, {
          traceId,
          spanId,
          traceFlags: parseInt(flags, 16),
          isRemote: true,
        })
      : ROOT_CONTEXT;
    // A time on the bus's clock can be ahead of this machine's.
    const startTime = new Date(Math.min(startMs ?? Infinity, Date.now()));
    const span = this.tracer.startSpan(name, { startTime, kind: kind && KINDS[kind], attributes }, context);
    const own = span.spanContext();
    return {
      traceparent: `00-${own.traceId}-${own.spanId}-${own.traceFlags.toString(16).padStart(2, '0')}`,
      end({ error, attributes: more = {} } = {}) {
        span.setAttributes({ ...more, 'error.type': error });
        if (error !== undefined) span.setStatus({ code: SpanStatusCode.ERROR });
        span.end(new Date());
      },
    };
  }
}
