// Sets the OpenTelemetry SDK up. It reads the endpoint, headers, sampler and limits from the standard variables itself.
import { setGlobalErrorHandler } from '@opentelemetry/core';
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from '@opentelemetry/resources';
import { BasicTracerProvider, BatchSpanProcessor } from '@opentelemetry/sdk-trace-base';
import { z } from 'zod';
import { messageOf } from '../../schemas/errors.js';
import { parse } from '../../schemas/parsing/parse.js';

const EXPORTERS = {
  'http/protobuf': () => import('@opentelemetry/exporter-trace-otlp-proto'),
  'http/json': () => import('@opentelemetry/exporter-trace-otlp-http'),
  grpc: () => import('@opentelemetry/exporter-trace-otlp-grpc'),
};
/** A collector that is away is reported at most this often. */
const WARNING_MS = 60_000;

const oneOf = <T extends string>(...values: [T, ...T[]]): z.ZodType<T | undefined> =>
  z.preprocess(
    (value) => (typeof value === 'string' ? value.trim().toLowerCase() || undefined : value),
    z.enum(values).optional(),
  );
const Protocol = oneOf('http/protobuf', 'http/json', 'grpc');
const Variables = z.object({
  OTEL_TRACES_EXPORTER: oneOf('otlp', 'none'),
  OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: Protocol,
  OTEL_EXPORTER_OTLP_PROTOCOL: Protocol,
});

export async function openProvider(
  service: string,
  warn: (message: string) => void,
): Promise<BasicTracerProvider> {
  const variables = parse(Variables, process.env, 'variable');
  const protocol = variables.OTEL_EXPORTER_OTLP_TRACES_PROTOCOL ?? variables.OTEL_EXPORTER_OTLP_PROTOCOL;
  const { OTLPTraceExporter } = await EXPORTERS[protocol ?? 'http/protobuf']();
  let warnedAtMs = -Infinity;
  setGlobalErrorHandler((error) => {
    if (performance.now() - warnedAtMs < WARNING_MS) return;
    warnedAtMs = performance.now();
    warn(
      `Spans could not be exported (${messageOf(error)}). Check OTEL_EXPORTER_OTLP_ENDPOINT, and the collector.`,
    );
  });
  const resource = defaultResource()
    .merge(resourceFromAttributes({ 'service.name': service }))
    .merge(detectResources({ detectors: [envDetector] }));
  return new BasicTracerProvider({
    resource,
    spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
  });
}
